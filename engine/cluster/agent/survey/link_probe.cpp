#include "engine/cluster/agent/survey/link_probe.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <memory>
#include <vector>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "engine/base/error.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Address = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// The peer's kernel completes a connection, however busy the peer is. Answers need its agent to be scheduled.
constexpr auto kConnectTimeout = 4s;
constexpr auto kAnswerTimeout = 15s;
constexpr auto kBulkTime = 200ms;
constexpr int kPings = 20;
constexpr size_t kBulkChunkBytes = size_t{64} << 10;

// After its token, a caller sends zeros, and a ping whenever it wants one back.
constexpr char kPing = '?';

Address resolve(const std::string& address, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    throw environment_error("{} is not an address", address);
  }
  return {found, ::freeaddrinfo};
}

void configure(const UniqueFd& socket, std::chrono::seconds timeout) {
  const timeval limit{.tv_sec = timeout.count()};
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

bool send_all(const UniqueFd& socket, std::string_view bytes) {
  return ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

void answer(const UniqueFd& socket, const std::string& token) {
  configure(socket, kAnswerTimeout);
  std::string chunk(token.size(), 0);
  if (::recv(socket.get(), chunk.data(), chunk.size(), MSG_WAITALL) != std::ssize(token) || chunk != token) return;
  chunk.resize(kBulkChunkBytes);
  for (ssize_t count = 0; (count = ::recv(socket.get(), chunk.data(), chunk.size(), 0)) > 0;) {
    if (chunk[count - 1] == kPing && !send_all(socket, {&kPing, 1})) return;
  }
}

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

ProbeResult probe(const ProbeTarget& peer, const ProbePeers& request) {
  const Address address = resolve(peer.address, peer.port);
  const UniqueFd socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  configure(socket, kConnectTimeout);
  if (::connect(socket.get(), address->ai_addr, address->ai_addrlen) != 0) {
    if (errno == EINPROGRESS) return {fmt::format("no answer within {} s", kConnectTimeout.count())};
    return {std::generic_category().message(errno)};
  }
  configure(socket, kAnswerTimeout);
  const auto ping = [&] {
    char heard = 0;
    return send_all(socket, {&kPing, 1}) && ::recv(socket.get(), &heard, 1, 0) == 1 && heard == kPing;
  };
  const std::string zeros(kBulkChunkBytes, 0);
  if (!send_all(socket, request.token) || !ping())
    return {"a connection opens, but the agent there does not answer it"};
  if (!send_all(socket, zeros) || !ping()) return {"small packets pass and large ones do not, so the MTUs may differ"};
  if (!request.measure) return {};

  ProbeResult result{.round_trip_seconds = std::chrono::duration<double>(kAnswerTimeout).count()};
  bool answered = true;
  for (int round = 0; round < kPings && answered; ++round) {
    const Clock::time_point start = Clock::now();
    answered = ping();
    result.round_trip_seconds = std::min(result.round_trip_seconds, seconds_since(start));
  }
  const Clock::time_point start = Clock::now();
  double bytes = 0;
  for (; answered && Clock::now() < start + kBulkTime; bytes += kBulkChunkBytes) answered = send_all(socket, zeros);
  if (!answered || !ping()) return {"the connection breaks under load"};
  result.bytes_per_second = bytes / seconds_since(start);
  return result;
}

}  // namespace

ProbeListener::ProbeListener(const ListenForProbes& request) {
  const Address address = resolve(request.address, 0);
  socket_.reset(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  std::array<char, NI_MAXSERV> port{};
  if (::bind(socket_.get(), address->ai_addr, address->ai_addrlen) != 0 || ::listen(socket_.get(), SOMAXCONN) != 0 ||
      ::getsockname(socket_.get(), address->ai_addr, &address->ai_addrlen) != 0 ||
      ::getnameinfo(address->ai_addr, address->ai_addrlen, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV) != 0) {
    throw system_error("nothing can listen there");
  }
  port_ = std::stoi(port.data());
  thread_ = std::thread([this, token = request.token] {
    while (true) {
      UniqueFd caller(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!caller && errno != ECONNABORTED && errno != EINTR) return;
      if (caller) std::thread([socket = std::move(caller), token] { answer(socket, token); }).detach();
    }
  });
}

ProbeListener::~ProbeListener() {
  ::shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

PeersProbed probe_peers(const ProbePeers& request) {
  std::vector<std::future<ProbeResult>> probes;
  for (const ProbeTarget& peer : request.peers) {
    probes.push_back(std::async(std::launch::async, probe, std::cref(peer), std::cref(request)));
  }
  PeersProbed probed;
  for (auto& result : probes) probed.results.push_back(result.get());
  return probed;
}

}  // namespace lockstep
