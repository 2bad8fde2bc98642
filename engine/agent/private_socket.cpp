#include "engine/agent/private_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "engine/base/error.h"

namespace lockstep {

UniqueFd listen_privately() {
  UniqueFd listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const sockaddr unnamed{.sa_family = AF_UNIX};
  if (!listener || ::bind(listener.get(), &unnamed, sizeof unnamed.sa_family) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    throw system_error("Cannot create the agent's socket");
  }
  return listener;
}

UniqueFd connect_to(const UniqueFd& listener) {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un name{};
  socklen_t length = sizeof name;
  auto* address = reinterpret_cast<sockaddr*>(&name);
  if (!socket || ::getsockname(listener.get(), address, &length) != 0 ||
      ::connect(socket.get(), address, length) != 0) {
    throw system_error("Cannot connect to the agent's socket");
  }
  return socket;
}

UniqueFd accept_own_user(const UniqueFd& listener) {
  while (true) {
    UniqueFd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) throw system_error("The agent has no relay to serve");
    ucred peer{};
    socklen_t length = sizeof peer;
    if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == ::geteuid()) {
      return socket;
    }
  }
}

}  // namespace lockstep
