#pragma once

#include <chrono>
#include <optional>

#include "engine/controller/job_options.h"
#include "engine/controller/watch_events.h"

namespace lockstep {

/// The job makes no progress, but may yet, or may be restarted.
bool is_stall(const VerdictChanged& change);

/// Tells those who wait for an answer when to give up on a stalled job.
class StallClock {
 public:
  /// The job's standing verdict, or an empty one after a restart.
  void note(const VerdictChanged& change);

  const std::optional<VerdictChanged>& stall() const { return stall_; }

  /// Never for a job that recovers, whose supervisor keeps the time.
  bool has_outlasted_grace(const JobOptions& options) const;

 private:
  std::optional<VerdictChanged> stall_;
  std::chrono::steady_clock::time_point named_;
};

}  // namespace lockstep
