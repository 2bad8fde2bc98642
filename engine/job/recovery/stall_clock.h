#pragma once

#include <optional>

#include "engine/job/clocks.h"
#include "engine/job/job_options.h"
#include "engine/job/watch_events.h"

namespace lockstep {

/// The job makes no progress, but may yet, or may be restarted.
bool is_stall(const VerdictChanged& change);

/// How long a verdict that may clear is left to do so, before a restart or a command's end. A network that is down has
/// the time to come back, and ranks then have the time to notice, unless no grace at all is wanted.
double grace_seconds(const JobOptions& options, const VerdictChanged& change);

/// Whether a stall has only been reworded. Otherwise its grace begins anew.
bool shares_grace(const VerdictChanged& before, const VerdictChanged& after);

/// Tells when a stall has outlasted its grace. Ask it at least once a second: a longer gap means that this process was
/// suspended, and has yet to hear what became of the job, so it counts as one second.
class StallClock {
 public:
  /// The job's standing verdict, or an empty one after a restart.
  void note(const VerdictChanged& change, double now_seconds = steady_seconds());

  const std::optional<VerdictChanged>& stall() const { return stall_; }

  bool is_overdue(const JobOptions& options, double now_seconds = steady_seconds());

  /// For those who wait for an answer. Never for a job that recovers, whose supervisor keeps the time.
  bool has_outlasted_grace(const JobOptions& options) { return !options.faults.recover && is_overdue(options); }

 private:
  std::optional<VerdictChanged> stall_;
  double lasted_seconds_ = 0;
  double asked_seconds_ = 0;
};

}  // namespace lockstep
