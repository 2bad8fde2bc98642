#include "engine/cluster/ssh/tcp_connect.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <thread>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "engine/base/error.h"

namespace lockstep {
namespace {

using Addresses = std::shared_ptr<const addrinfo>;

constexpr std::chrono::seconds kConnectRound{2};

Error cannot_connect(const SshTarget& target, std::string_view cause, std::string_view remedy) {
  const std::string name = target.host_name == target.alias ? "" : target.host_name + ", ";
  return environment_error("Cannot connect to {} ({}port {}): {}. {}", target.alias, name, target.port, cause, remedy);
}

// Returns false at the deadline.
bool await(int descriptor, int16_t event, const Deadline& deadline, const Cancellation& cancel) {
  std::array<pollfd, 2> watched{{{descriptor, event}, {cancel.descriptor(), POLLIN}}};
  const bool ready = poll_until(watched, deadline);
  cancel.check();
  return ready;
}

// getaddrinfo() cannot be interrupted, so it runs on a thread that can be left behind.
Addresses look_up(const SshTarget& target, const Cancellation& cancel) {
  struct Lookup {
    Addresses addresses;
    std::atomic<int> status = EAI_AGAIN;  // Publishes `addresses`.
    WakeFd done;
  };
  const auto lookup = std::make_shared<Lookup>();
  std::thread([lookup, name = target.host_name, port = std::to_string(target.port)] {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    const int status = ::getaddrinfo(name.c_str(), port.c_str(), &hints, &found);
    if (status == 0) lookup->addresses.reset(found, ::freeaddrinfo);
    lookup->status = status;
    lookup->done.ring();
  }).detach();

  await(lookup->done.descriptor(), POLLIN, deadline_in(target.connect_timeout), cancel);
  if (const int status = lookup->status; status != 0) {
    throw cannot_connect(target, fmt::format("the name is not known ({})", ::gai_strerror(status)),
                         "Check its spelling, use its address, or give it a HostName in the SSH config.");
  }
  return lookup->addresses;
}

// Returns 0 or the errno.
int try_once(UniqueFd& socket, const addrinfo& address, const Deadline& deadline, const Cancellation& cancel) {
  socket.reset(::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return errno;
  if (::connect(socket.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) return errno;
  if (!await(socket.get(), POLLOUT, deadline, cancel)) return ETIMEDOUT;
  int failure = 0;
  socklen_t size = sizeof(failure);
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &failure, &size);
  return failure;
}

// The kernel doubles its wait after each lost packet, and would find a network that is back only much later.
int try_address(UniqueFd& socket, const addrinfo& address, const SshTarget& target, const Cancellation& cancel) {
  const Deadline deadline = deadline_in(target.connect_timeout);
  int outcome = 0;
  do {
    outcome = try_once(socket, address, std::min(deadline, deadline_in(kConnectRound)), cancel);
  } while (outcome == ETIMEDOUT && !has_passed(deadline));
  return outcome;
}

}  // namespace

UniqueFd connect_tcp(const SshTarget& target, const Cancellation& cancel) {
  const Addresses addresses = look_up(target, cancel);
  int failure = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    UniqueFd socket;
    const int outcome = try_address(socket, *address, target, cancel);
    if (outcome == 0) {
      const int on = 1;
      ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      ::setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
      return socket;
    }
    if (failure != ECONNREFUSED) failure = outcome;  // A refusal says more than an address family that is not set up.
  }
  if (failure == ECONNREFUSED) {
    throw cannot_connect(target, "the connection was refused",
                         "Check that sshd runs there on that port; port= in the hostfile sets another.");
  }
  throw cannot_connect(target,
                       failure == ETIMEDOUT ? fmt::format("no answer within {} s", target.connect_timeout.count())
                                            : std::generic_category().message(failure),
                       "Check that the host is up, and that no firewall is in the way.");
}

}  // namespace lockstep
