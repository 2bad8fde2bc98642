#include "engine/os/private_socket.h"

#include <cstddef>
#include <optional>
#include <random>

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "engine/base/error.h"

namespace lockstep {
namespace {

constexpr size_t kNameOffset = offsetof(sockaddr_un, sun_path) + 1;  // After the null that makes a name abstract.

std::optional<ucred> own_users_peer(const UniqueFd& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  const bool known = ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
  return known && peer.uid == ::geteuid() ? std::optional(peer) : std::nullopt;
}

}  // namespace

bool with_abstract_name(int (*call)(int, const sockaddr*, socklen_t), const UniqueFd& socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<sockaddr*>(&address), kNameOffset + length) == 0;
}

bool is_own_user(const UniqueFd& socket) { return own_users_peer(socket).has_value(); }

std::string random_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

UniqueFd listen_privately(const std::string& name) {
  UniqueFd listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!with_abstract_name(::bind, listener, name) || ::listen(listener.get(), SOMAXCONN) != 0) {
    throw system_error("Cannot create the socket {}", name);
  }
  return listener;
}

// A caller sees the process that last called listen() as its peer.
UniqueFd adopt_listener(int descriptor) {
  if (::fcntl(descriptor, F_SETFD, FD_CLOEXEC) != 0 || ::listen(descriptor, SOMAXCONN) != 0) {
    throw bad_input("Only a relay can start an agent.");
  }
  return UniqueFd(descriptor);
}

std::string name_of(const UniqueFd& listener) {
  sockaddr_un address{};
  socklen_t length = sizeof address;
  if (::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &length) != 0 || length < kNameOffset) {
    throw system_error("The agent's socket has no name");
  }
  return {address.sun_path + 1, length - kNameOffset};
}

UniqueFd connect_privately(const std::string& name) {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!with_abstract_name(::connect, socket, name) || !is_own_user(socket)) {
    throw environment_error("The job's agent is no longer running.");
  }
  return socket;
}

UniqueFd accept_own_user(const UniqueFd& listener) {
  while (true) {
    UniqueFd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket || is_own_user(socket)) return socket;
  }
}

int peer_process(const UniqueFd& socket) { return own_users_peer(socket).value_or(ucred{}).pid; }

}  // namespace lockstep
