#include "engine/inference/links/rank_links.h"

#include <algorithm>
#include <future>
#include <set>

#include "engine/inference/backend/peer_lost.h"
#include "engine/inference/links/exchange.h"
#include "engine/inference/links/tls_connect.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kConnectTimeout = 30s;

enum class Carries : uint8_t { Plans, HiddenStates, Gathers };

struct Route {
  Carries carries = Carries::Plans;
  int caller = 0;
  int listener = 0;

  std::string name() const {
    constexpr std::array kLoads{"step plans", "hidden states", "gathers"};
    return fmt::format("{} between ranks {} and {}", kLoads.at(static_cast<size_t>(carries)), caller, listener);
  }
};

/// Those that end at this rank. With NCCL for the gathers, only the first rank of a stage listens.
std::vector<Route> routes_of(const Topology& topology, bool gathers) {
  const int rank = topology.rank;
  std::vector<Route> routes;
  for (int other = 0; other < topology.ranks(); ++other) {
    if (other == rank) continue;
    if (rank == topology.leader()) routes.push_back({Carries::Plans, other, rank});
    if (other == topology.leader()) routes.push_back({Carries::Plans, rank, other});
    if (gathers && topology.peers().contains(other)) {
      routes.push_back({Carries::Gathers, std::max(rank, other), std::min(rank, other)});
    }
  }
  if (topology.tp_rank() != 0) return routes;
  if (!topology.in_first_stage()) {
    routes.push_back({Carries::HiddenStates, topology.stages[topology.stage() - 1].begin, rank});
  }
  if (!topology.in_last_stage()) routes.push_back({Carries::HiddenStates, rank, topology.peers().end});
  return routes;
}

std::string endpoint_key(int rank) { return fmt::format("links/{}", rank); }

using NamedLinks = std::map<std::string, TlsLink>;

NamedLinks accept_all(TlsListener listener, std::set<std::string> names, const std::stop_token& stop) {
  const Cancellation cancellation(stop);
  NamedLinks links;
  while (!names.empty()) {
    std::optional<TlsLink> link = listener.accept(cancellation);
    if (!link) break;
    const std::string name = link->name();
    if (names.erase(name) > 0) links.emplace(name, std::move(*link));
  }
  return links;
}

// A listener that is frozen gets no time limit here, so that the diagnosis names it, and it can go on.
TlsLink call(const Route& route, const std::string& key, Rendezvous& rendezvous) {
  const std::string endpoint = rendezvous.await(endpoint_key(route.listener));
  const std::string address = endpoint.substr(0, endpoint.find(' '));
  const int port = std::stoi(endpoint.substr(address.size()));
  try {
    return dial(address, port, key, route.name(), kConnectTimeout, {});
  } catch (const PeerLost& lost) {
    throw PeerLost(fmt::format("Rank {} cannot reach rank {} at {}, port {}: {}.", route.caller, route.listener,
                               address, port, lost.what()));
  }
}

NamedLinks connect_all(int rank, std::span<const Route> routes, const LinkAccess& access, Rendezvous& rendezvous) {
  std::set<std::string> expected;
  for (const Route& route : routes) {
    if (route.listener == rank) expected.insert(route.name());
  }
  std::packaged_task acceptance(accept_all);
  std::future<NamedLinks> accepted = acceptance.get_future();
  std::jthread acceptor;
  if (!expected.empty()) {
    TlsListener listener(access);
    rendezvous.publish(endpoint_key(rank), fmt::format("{} {}", access.address, listener.port()));
    acceptor = std::jthread([&, listener = std::move(listener)](const std::stop_token& stop) mutable {
      acceptance(std::move(listener), expected, stop);
    });
  }
  NamedLinks links;
  for (const Route& route : routes) {
    if (route.caller == rank) links.emplace(route.name(), call(route, access.key, rendezvous));
  }
  if (!expected.empty()) links.merge(accepted.get());
  return links;
}

std::vector<std::span<std::byte>> allocate_buffers(Backend& backend, int64_t bytes) {
  std::vector<std::span<std::byte>> buffers(Links::kStageBuffers);
  for (auto& buffer : buffers)
    buffer = {static_cast<std::byte*>(backend.allocate_host(bytes)), static_cast<size_t>(bytes)};
  return buffers;
}

}  // namespace

RankLinks::RankLinks(const BackendSetup& setup, const LinkAccess& access, Rendezvous& rendezvous, Backend& backend)
    // A GPU's host has a core to spare. CPU ranks may be waiting for that very core.
    : spin_(backend.uses_host_memory() ? 0ms : 50ms) {
  const int rank = setup.topology.rank;
  const std::vector<Route> routes = routes_of(setup.topology, backend.uses_host_memory());
  NamedLinks links = connect_all(rank, routes, access, rendezvous);
  for (const Route& route : routes) {
    TlsLink& link = links.at(route.name());
    const bool calls = route.caller == rank;
    if (route.carries == Carries::Gathers) {
      stage_peers_.emplace(calls ? route.listener : route.caller, std::move(link));
    } else if (route.carries == Carries::Plans && calls) {
      leader_ = std::move(link);
    } else if (route.carries == Carries::Plans) {
      followers_.emplace_back(std::move(link));
    } else if (calls) {
      outgoing_ = allocate_buffers(backend, setup.limits.stage_bytes);
      next_stage_.emplace(std::move(link));
    } else {
      previous_stage_.emplace(std::move(link), allocate_buffers(backend, setup.limits.stage_bytes), spin_);
    }
  }
}

void RankLinks::send_plan(std::string plan) {
  const auto shared = std::make_shared<const std::string>(std::move(plan));
  for (Outbox& follower : followers_) follower.send(std::as_bytes(std::span(*shared)), shared);
}

std::optional<std::string> RankLinks::receive_plan(const Deadline& deadline) {
  if (std::exchange(expects_plan_, false)) {
    for (const Deadline end = deadline_in(spin_); !leader_.value().try_peek() && !has_passed(end);)
      std::this_thread::yield();
  }
  const std::optional<size_t> size = leader_.value().peek(deadline);
  if (!size) return std::nullopt;
  expects_plan_ = true;
  std::string plan(*size, '\0');
  leader_.value().receive(std::as_writable_bytes(std::span(plan)));
  return plan;
}

void RankLinks::exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) {
  exchange_over(stage_peers_, sends, receives);
}

std::span<std::byte> RankLinks::next_stage_buffer() {
  next_stage_.value().await_backlog(outgoing_.size() - 1);
  return outgoing_[sent_ % outgoing_.size()];
}

void RankLinks::send_to_next_stage(size_t bytes) {
  next_stage_.value().send(outgoing_[sent_++ % outgoing_.size()].first(bytes));
}

std::span<const std::byte> RankLinks::receive_from_previous_stage(size_t bytes) {
  const std::span<const std::byte> message = previous_stage_.value().take();
  if (message.size() == bytes) return message;
  throw Error(ErrorKind::Fault,
              fmt::format("The stage before has sent {} bytes, where this step has {}.", message.size(), bytes));
}

}  // namespace lockstep
