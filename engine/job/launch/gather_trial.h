#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/job/launch/pair_probe.h"

namespace lockstep {

/// Turns off NCCL's direct copies between GPUs.
inline const Setting kNoPeerCopies{"NCCL_P2P_DISABLE", "1"};

/// Whether a job's ranks would copy directly between the GPUs of some host.
bool may_use_peer_copies(const JobPlan& plan);

/// A timed, value-checked gather by ranks that load no model. Where direct copies between GPUs hang or deliver wrong
/// data, as they do behind ACS or an IOMMU, it is tried again without them.
class GatherTrial {
 public:
  /// Starts at once. `orders` has one entry for each host, with ranks that are is_trial().
  GatherTrial(std::vector<StartRanks> orders, bool may_retry, SendToHost send);

  /// Other messages pass. Published entries must still reach all hosts.
  void receive(size_t host, const FromAgent& message);
  void tick(std::chrono::milliseconds elapsed);

  /// Nothing until the trial is over and its ranks are gone.
  const std::optional<HostCheck>& check() const { return check_; }
  bool forgoes_peer_copies() const { return failure_with_peer_copies_.has_value(); }

 private:
  void start();
  void observe(const RankStatus& status);
  void note_transport(const std::string& line);
  void dismiss(std::optional<std::string> failure);
  void conclude();
  std::string describe_timing() const;

  /// Of one attempt.
  struct Attempt {
    std::set<int> joining;
    std::map<int, std::string> timings;
    std::set<std::string> transports;
    std::chrono::milliseconds waited{};  ///< Since the start, the last rank's arrival, or the dismissal.
    bool dismissed = false;
    std::set<size_t> leaving;  ///< Hosts that have not yet confirmed the dismissal.
    std::optional<std::string> failure;
  };

  std::vector<StartRanks> orders_;
  JobPlan plan_;
  bool may_retry_;
  SendToHost send_;
  Attempt attempt_;
  std::optional<std::string> failure_with_peer_copies_;
  std::optional<HostCheck> check_;
};

}  // namespace lockstep
