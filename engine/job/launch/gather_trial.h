#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/job/launch/nccl_network.h"
#include "engine/job/launch/pair_probe.h"

namespace lockstep {

/// Ranks that load no model pass known values through the job's links, and time that. If they hang or get wrong data,
/// they try again without one feature of NCCL's after another.
class GatherTrial {
 public:
  /// Starts at once. `orders` has one entry for each host, with ranks that have RankSpec::trial.
  GatherTrial(std::vector<StartRanks> orders, std::vector<NcclFeature> dispensable, SendToHost send);

  /// Other messages pass. Published entries must still reach all hosts.
  void receive(size_t host, const FromAgent& message);
  void tick(std::chrono::milliseconds elapsed);

  /// Nothing until the trial is over and its ranks are gone.
  const std::optional<HostCheck>& check() const { return check_; }
  std::span<const NcclFeature> forgone() const { return std::span(dispensable_).first(forgone_); }

  /// By rank. If the trial has passed, there is one for each.
  const std::map<int, TrialReport>& reports() const { return attempt_.reports; }
  const JobPlan& plan() const { return plan_; }

  /// One for each device that has run the selftest.
  std::vector<HostCheck> kernel_checks() const;

 private:
  void start();
  void observe(const RankStatus& status);
  void note_log(const RankLogged& logged);
  void dismiss(std::optional<std::string> failure);
  void conclude();
  std::string describe_timing() const;

  /// Of one attempt.
  struct Attempt {
    std::set<int> joining;
    std::map<int, TrialReport> reports;
    std::set<std::string> transports;
    std::string nccl_error;
    std::chrono::milliseconds waited{};  ///< Since the start, the last rank's arrival, or the dismissal.
    bool dismissed = false;
    std::set<size_t> leaving;  ///< Hosts that have not yet confirmed the dismissal.
    std::optional<std::string> failure;
  };

  std::vector<StartRanks> orders_;
  JobPlan plan_;
  std::chrono::seconds opening_timeout_;
  std::vector<NcclFeature> dispensable_;
  size_t forgone_ = 0;
  bool may_retry_ = true;
  SendToHost send_;
  Attempt attempt_;
  std::string first_failure_;
  std::optional<HostCheck> check_;
};

}  // namespace lockstep
