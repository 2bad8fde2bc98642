#include "engine/detached/job_socket.h"

#include <cstddef>
#include <optional>

#include <sys/socket.h>
#include <sys/un.h>

#include "engine/base/error.h"

namespace lockstep {
namespace {

class Address {
 public:
  explicit Address(const std::string& id) {
    const size_t length = ("lockstep-job-" + id).copy(name_.sun_path + 1, sizeof name_.sun_path - 1);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un name_{.sun_family = AF_UNIX};
  socklen_t size_ = 0;
};

UniqueFd new_socket() {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) throw system_error("Cannot create a socket");
  return socket;
}

/// The peer's process id, unless it is another user's.
std::optional<int> own_peer(const UniqueFd& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != ::geteuid()) {
    return std::nullopt;
  }
  return peer.pid;
}

}  // namespace

UniqueFd listen_for_job(const std::string& id) {
  UniqueFd listener = new_socket();
  const Address address(id);
  if (::bind(listener.get(), address.get(), address.size()) != 0 || ::listen(listener.get(), SOMAXCONN) != 0) {
    throw system_error("Cannot create the controller's socket");
  }
  return listener;
}

UniqueFd accept_client(const UniqueFd& listener) {
  UniqueFd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  return socket && own_peer(socket) ? std::move(socket) : UniqueFd();
}

JobContact contact_job(const std::string& id) {
  UniqueFd socket = new_socket();
  const Address address(id);
  if (::connect(socket.get(), address.get(), address.size()) != 0) return {.listens = errno == EAGAIN};
  const std::optional<int> process_id = own_peer(socket);
  if (!process_id) return {};
  return {std::move(socket), *process_id, true};
}

}  // namespace lockstep
