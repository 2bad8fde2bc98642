#include "engine/cluster/agent/survey/link_probe.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <vector>

#include "engine/inference/backend/peer_lost.h"
#include "engine/inference/links/tls_connect.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// The peer's kernel completes a connection, however busy the peer is. Answers need its agent to be scheduled.
constexpr auto kConnectTimeout = 4s;
constexpr auto kAnswerTimeout = 15s;
constexpr auto kPingTime = 50ms;
constexpr auto kBulkTime = 100ms;
constexpr size_t kBulkChunkBytes = size_t{64} << 10;

/// An empty message is a ping, and gets one back. Others are dropped.
void answer(TlsLink link) try {
  std::vector<std::byte> chunk(kBulkChunkBytes);
  for (std::optional<size_t> size; (size = link.peek(deadline_in(kAnswerTimeout))) && *size <= chunk.size();) {
    if (!link.receive(std::span(chunk).first(*size), deadline_in(kAnswerTimeout))) return;
    if (*size == 0) link.send({});
  }
} catch (const PeerLost&) {
  return;  // That is how a probe ends.
}

/// The time until so many chunks have arrived, and word of it has come back. Throws `failure` if none does.
double round_trip_seconds(TlsLink& link, int chunks, const char* failure) {
  static const std::vector<std::byte> kZeros(kBulkChunkBytes);
  const Clock::time_point start = Clock::now();
  const Deadline deadline = start + kAnswerTimeout;
  for (; chunks > 0; --chunks) {
    if (!link.send(kZeros, deadline)) throw PeerLost(failure);
  }
  if (!link.send({}, deadline) || link.peek(deadline) != 0 || !link.receive({})) throw PeerLost(failure);
  return std::chrono::duration<double>(Clock::now() - start).count();
}

LinkRates measure(TlsLink& link) {
  constexpr const char* kBreaks = "the connection breaks under load";
  constexpr size_t kLeastPings = 3;
  std::vector<double> pings;
  for (const Deadline end = deadline_in(kPingTime); pings.size() < kLeastPings || !has_passed(end);) {
    pings.push_back(round_trip_seconds(link, 0, kBreaks));
  }
  std::ranges::sort(pings);
  const double ping = pings[pings.size() / 2];
  // The shorter loads before the last also let TCP open its window.
  for (int chunks = 2;; chunks *= 2) {
    const double seconds = round_trip_seconds(link, chunks, kBreaks) - ping;
    if (seconds * 1s >= kBulkTime + 2 * ping * 1s)
      return {ping / 2, static_cast<double>(chunks * kBulkChunkBytes) / seconds};
  }
}

ProbeResult probe(const ProbeTarget& peer, const ProbePeers& request) try {
  TlsLink link = dial(peer.address, peer.port, request.key, "a probe", kConnectTimeout, deadline_in(kAnswerTimeout));
  round_trip_seconds(link, 1, "small packets pass and large ones do not, so the MTUs may differ");
  return {.rates = request.measure ? measure(link) : LinkRates{}};
} catch (const PeerLost& lost) {
  return {lost.what()};
}

}  // namespace

ProbeListener::ProbeListener(const ListenForProbes& request) {
  TlsListener listener(request.access);
  port_ = listener.port();
  thread_ = std::jthread([listener = std::move(listener)](const std::stop_token& stop) mutable {
    const Cancellation cancellation(stop);
    while (std::optional<TlsLink> link = listener.accept(cancellation)) std::thread(answer, std::move(*link)).detach();
  });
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
