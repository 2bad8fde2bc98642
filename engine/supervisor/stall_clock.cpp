#include "engine/supervisor/stall_clock.h"

#include "engine/supervisor/supervisor.h"

namespace lockstep {

bool is_stall(const VerdictChanged& change) {
  return change.verdict && !change.permanent && change.verdict->kind != VerdictKind::NonFinite &&
         change.verdict->kind != VerdictKind::Slow;
}

void StallClock::note(const VerdictChanged& change) {
  if (change.verdict && change.verdict->kind == VerdictKind::NonFinite) return;  // That concerns one request.
  if (!stall_) named_ = std::chrono::steady_clock::now();
  stall_ = is_stall(change) ? std::optional(change) : std::nullopt;
}

bool StallClock::has_outlasted_grace(const JobOptions& options) const {
  const std::chrono::duration<double> lasted = std::chrono::steady_clock::now() - named_;
  return stall_ && !options.faults.recover && lasted.count() >= grace_seconds(options, stall_->verdict->kind);
}

}  // namespace lockstep
