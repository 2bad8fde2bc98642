#include "engine/job/recovery/stall_clock.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr double kLongestGapSeconds = 1;

}  // namespace

bool is_stall(const VerdictChanged& change) {
  return change.verdict && !change.permanent && change.verdict->kind != VerdictKind::NonFinite &&
         change.verdict->kind != VerdictKind::Slow;
}

double grace_seconds(const JobOptions& options, const VerdictChanged& change) {
  const double grace = options.faults.stall_grace_seconds;
  if (grace <= 0) return 0;
  return change.outage ? std::max(grace, options.reconnect_seconds) : grace + change.backoff_seconds;
}

bool shares_grace(const VerdictChanged& before, const VerdictChanged& after) {
  return before.verdict && after.verdict && before.verdict->kind == after.verdict->kind &&
         before.outage == after.outage;
}

void StallClock::note(const VerdictChanged& change, double now_seconds) {
  if (change.verdict && change.verdict->kind == VerdictKind::NonFinite) return;  // That concerns one request.
  if (!stall_ || !shares_grace(*stall_, change)) {
    lasted_seconds_ = 0;
    asked_seconds_ = now_seconds;
  }
  stall_ = is_stall(change) ? std::optional(change) : std::nullopt;
}

bool StallClock::is_overdue(const JobOptions& options, double now_seconds) {
  if (!stall_) return false;
  lasted_seconds_ += std::min(now_seconds - std::exchange(asked_seconds_, now_seconds), kLongestGapSeconds);
  return lasted_seconds_ >= grace_seconds(options, *stall_);
}

}  // namespace lockstep
