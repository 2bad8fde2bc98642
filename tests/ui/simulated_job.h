#pragma once

#include "engine/job/events.h"

namespace lockstep::test {

/// The reports of a large model on GPUs that do not exist, for pictures and measurements.
class SimulatedJob {
 public:
  /// A stage for each host.
  SimulatedJob(int hosts, int gpus_of_host);

  const JobPlan& plan() const { return plan_; }

  /// What the agents would report `seconds` into a run of decode steps. Each host has a clock of its own.
  Telemetry running(double seconds) const;

  /// The same, had `rank` stopped before its next collective `waited` seconds ago.
  std::pair<Telemetry, Verdict> stalled(double seconds, int rank, double waited) const;

 private:
  RankStatus status(const RankPlan& rank, double seconds) const;
  Record record(const RankPlan& rank, int64_t collective) const;

  JobPlan plan_;
  int sites_ = 0;  ///< In a step.
};

}  // namespace lockstep::test
