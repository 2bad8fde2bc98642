#include "engine/job/launch/pair_probe.h"

#include <algorithm>

#include "engine/job/launch/host_checks.h"
#include "engine/os/private_socket.h"

namespace lockstep {
namespace {

constexpr std::chrono::seconds kRoundTimeout{45};

}  // namespace

PairProbe::PairProbe(std::vector<Member> members, Range ports, Measures measures, SendToHost send)
    : members_(std::move(members)),
      last_round_(measures == Measures::AllLinks      ? members_.size()
                  : measures == Measures::LinksToNext ? 2
                                                      : 1),
      send_(std::move(send)),
      key_(random_token()),
      ports_(members_.size()),
      results_(members_.size() * members_.size(), {"an agent did not report"}) {
  for (size_t member = 0; member < members_.size(); ++member) {
    awaited_[member];
    send_(members_[member].host, ListenForProbes{{members_[member].address, ports, key_}});
  }
}

void PairProbe::receive(size_t host, const FromAgent& message) {
  const size_t member = std::ranges::find(members_, host, &Member::host) - members_.begin();
  const auto awaited = awaited_.find(member);
  if (awaited == awaited_.end()) return;
  const auto* listening = std::get_if<ProbeListening>(&message);
  const auto* probed = std::get_if<PeersProbed>(&message);
  if (listening != nullptr && round_ == 0) {
    ports_[member] = listening->port;
    for (size_t from = 0; from < members_.size() && listening->port == 0; ++from) {
      result(from, member).failure = listening->failure;
    }
  } else if (probed != nullptr && round_ > 0 && probed->results.size() == awaited->second.size()) {
    for (size_t at = 0; at < probed->results.size(); ++at) result(member, awaited->second[at]) = probed->results[at];
  } else {
    return;
  }
  awaited_.erase(awaited);
  while (awaited_.empty() && !done_) next_round();
}

void PairProbe::tick(std::chrono::milliseconds elapsed) {
  if (done_ || (waited_ += elapsed) < kRoundTimeout) return;
  awaited_.clear();
  last_round_ = 1;  // A late answer would be taken for that of another round.
  while (awaited_.empty() && !done_) next_round();
}

void PairProbe::next_round() {
  waited_ = {};
  done_ = ++round_ > last_round_;
  for (size_t from = 0; from < members_.size(); ++from) {
    if (done_) {
      send_(members_[from].host, EndProbes{});
      continue;
    }
    std::vector<size_t> targets;
    for (size_t to = 0; to < members_.size(); ++to) {
      const bool measured_now = to == (from + round_ - 1) % members_.size() && result(from, to).failure.empty();
      if (to != from && ports_[to] != 0 && (round_ == 1 || measured_now)) targets.push_back(to);
    }
    if (!targets.empty()) ask(from, std::move(targets), round_ > 1);
  }
}

void PairProbe::ask(size_t from, std::vector<size_t> targets, bool measure) {
  ProbePeers request{.key = key_, .measure = measure};
  for (const size_t to : targets) request.peers.push_back({members_[to].address, ports_[to]});
  awaited_[from] = std::move(targets);
  send_(members_[from].host, request);
}

std::map<size_t, LinkRates> PairProbe::links_to_next() const {
  std::map<size_t, LinkRates> links;
  for (size_t from = 0; from < members_.size(); ++from) {
    const LinkRates& rates = results_[from * members_.size() + (from + 1) % members_.size()].rates;
    if (rates.bytes_per_second > 0) links[members_[from].host] = rates;
  }
  return links;
}

std::vector<HostCheck> PairProbe::checks() const {
  std::vector<HostCheck> checks;
  for (size_t pair = 0; pair < results_.size(); ++pair) {
    const Member& from = members_[pair / members_.size()];
    const Member& to = members_[pair % members_.size()];
    if (&from == &to) continue;
    const auto& [failure, rates] = results_[pair];
    HostCheck& check = checks.emplace_back(HostCheck{from.name, "network"});
    if (!failure.empty()) {
      check.outcome = CheckOutcome::Failed;
      check.detail = fmt::format("{} cannot reach {} at {}: {}.", from.name, to.name, to.address, failure);
      check.remedy = fmt::format(
          "Let {0} accept TCP from {1} on some ports and name them with --ports, or choose another network with "
          "interface= in the hostfile.",
          to.name, from.address);
    } else if (rates.bytes_per_second > 0) {
      check.detail = fmt::format("{} reaches {}: {:.2f} ms there and back, {}.", from.name, to.name,
                                 2000 * rates.latency_seconds, format_speed(rates.bytes_per_second));
    } else {
      check.detail = fmt::format("{} reaches {}.", from.name, to.name);
    }
  }
  return checks;
}

}  // namespace lockstep
