#include "engine/inference/links/tls_connect.h"

#include <array>
#include <vector>

#include <netdb.h>
#include <sys/socket.h>

#include "engine/inference/backend/peer_lost.h"

namespace lockstep {
namespace {

using SocketAddress = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

/// One more takes the place of the oldest. So a flood can cut off a true caller, which then calls again.
constexpr size_t kMostCallers = 256;
constexpr int kCalls = 8;

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

SocketAddress resolve(const std::string& address, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    throw environment_error("{} is not an address.", address);
  }
  return {found, ::freeaddrinfo};
}

/// Nothing if the port is taken.
UniqueFd listen_on(const std::string& address, int port) {
  const SocketAddress own = resolve(address, port);
  UniqueFd socket(::socket(own->ai_family, SOCK_STREAM | kSocketFlags, 0));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(socket.get(), own->ai_addr, own->ai_addrlen) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) return socket;
  if (errno != EADDRINUSE) throw system_error("Cannot listen on {}", address);
  return {};
}

int port_of(const UniqueFd& socket) {
  sockaddr_storage own{};
  socklen_t length = sizeof own;
  std::array<char, NI_MAXSERV> port{};
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &length);
  ::getnameinfo(reinterpret_cast<sockaddr*>(&own), length, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV);
  return std::stoi(port.data());
}

UniqueFd connect_to(const std::string& address, int port, std::chrono::seconds timeout) {
  const SocketAddress peer = resolve(address, port);
  UniqueFd socket(::socket(peer->ai_family, SOCK_STREAM | kSocketFlags, 0));
  int error = ::connect(socket.get(), peer->ai_addr, peer->ai_addrlen) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    pollfd connected{socket.get(), POLLOUT, 0};
    if (!poll_until({&connected, 1}, deadline_in(timeout)))
      throw PeerLost(fmt::format("no answer within {} s", timeout.count()));
    socklen_t length = sizeof error;
    ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  }
  if (error != 0) throw PeerLost(std::generic_category().message(error));
  return socket;
}

/// A caller's handshake ends before the listener's, so an empty message tells it that it is in.
bool is_let_in(TlsLink& link, const Deadline& deadline) try {
  while (!link.try_handshake()) {
    pollfd awaited = link.handshake_interest();
    if (!poll_until({&awaited, 1}, deadline)) return false;
  }
  return link.peek(deadline) == 0 && link.receive({});
} catch (const PeerLost&) {
  return false;
}

}  // namespace

TlsListener::TlsListener(LinkAccess access) : access_(std::move(access)) {
  const Range ports = access_.ports.empty() ? Range{0, 1} : access_.ports;
  for (int port = ports.begin; port < ports.end && !socket_; ++port) socket_ = listen_on(access_.address, port);
  if (!socket_) {
    throw environment_error("No port from {} to {} is free on {}. Give --ports a wider range.", ports.begin,
                            ports.end - 1, access_.address);
  }
  port_ = port_of(socket_);
}

std::optional<TlsLink> TlsListener::continue_handshakes() {
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    try {
      if (!caller->try_handshake()) {
        ++caller;
        continue;
      }
      caller->send({});
      TlsLink link = std::move(*caller);
      callers_.erase(caller);
      return link;
    } catch (const PeerLost&) {
      caller = callers_.erase(caller);
    }
  }
  return std::nullopt;
}

std::optional<TlsLink> TlsListener::accept(const Cancellation& cancellation) {
  while (!cancellation.token().stop_requested()) {
    if (UniqueFd caller(::accept4(socket_.get(), nullptr, nullptr, kSocketFlags)); caller) {
      if (callers_.size() == kMostCallers) callers_.pop_front();
      callers_.emplace_back(std::move(caller), access_.key);
    }
    if (std::optional<TlsLink> link = continue_handshakes()) return link;
    std::vector<pollfd> interests{{socket_.get(), POLLIN, 0}, {cancellation.descriptor(), POLLIN, 0}};
    for (const TlsLink& caller : callers_) interests.push_back(caller.handshake_interest());
    poll_until(interests, {});
  }
  return std::nullopt;
}

TlsLink dial(const std::string& address, int port, const std::string& key, const std::string& name,
             std::chrono::seconds connect_timeout, const Deadline& deadline) {
  for (int call = 0; call < kCalls && !has_passed(deadline); ++call) {
    TlsLink link(connect_to(address, port, connect_timeout), key, name);
    if (is_let_in(link, deadline)) return link;
  }
  throw PeerLost("a connection opens, but nothing there answers with the job's key");
}

}  // namespace lockstep
