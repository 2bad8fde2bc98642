#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/cluster/protocol/messages.h"

namespace lockstep {

/// Hosts go by their position in the job's list.
using SendToHost = std::function<void(size_t host, const ToAgent&)>;

/// Has the agents try every pair of hosts in both directions, at the addresses where ranks listen. Measurements go in
/// rounds, so that no host sends to two at once or receives from two.
class PairProbe {
 public:
  struct Member {
    size_t host = 0;
    std::string name;
    std::string address;
  };

  enum class Measures : uint8_t { Nothing, LinksToNext, AllLinks };

  /// Starts at once.
  PairProbe(std::vector<Member> members, Range ports, Measures measures, SendToHost send);

  /// Other messages pass.
  void receive(size_t host, const FromAgent& message);
  void tick(std::chrono::milliseconds elapsed);
  bool done() const { return done_; }

  /// One for each direction of each pair, under the host that calls.
  std::vector<HostCheck> checks() const;

  /// By host: the link to the next member, or from the last to the first, if it was measured.
  std::map<size_t, LinkRates> links_to_next() const;

 private:
  void next_round();
  void ask(size_t from, std::vector<size_t> targets, bool measure);
  ProbeResult& result(size_t from, size_t to) { return results_[from * members_.size() + to]; }

  std::vector<Member> members_;
  size_t last_round_;
  SendToHost send_;
  std::string key_;
  std::vector<int> ports_;
  std::vector<ProbeResult> results_;

  size_t round_ = 0;                               ///< 0 listens, 1 reaches, and the later ones measure.
  std::map<size_t, std::vector<size_t>> awaited_;  ///< By member, with those whom it is to call.
  std::chrono::milliseconds waited_{};
  bool done_ = false;
};

}  // namespace lockstep
