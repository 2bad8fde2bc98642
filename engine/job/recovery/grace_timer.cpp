#include "engine/job/recovery/grace_timer.h"

#include <algorithm>

namespace lockstep {

std::optional<Grace> GraceTimer::note(const Diagnosis& diagnosis) {
  if (!diagnosis.verdict || diagnosis.permanent || !halts(*diagnosis.verdict)) return grace_ = std::nullopt;
  if (!grace_ || kind_ != diagnosis.verdict->kind || grace_->is_for_outage != diagnosis.outage) {
    kind_ = diagnosis.verdict->kind;
    lasted_seconds_ = 0;
    ++graces_;
  }
  // A network has the time to come back, and ranks then have the time to notice, unless no grace at all is wanted.
  const double seconds =
      diagnosis.outage ? std::max(stall_seconds_, outage_seconds_) : stall_seconds_ + diagnosis.backoff_seconds;
  return grace_ = Grace{graces_, stall_seconds_ > 0 ? seconds : 0, diagnosis.outage, diagnosis.backoff_seconds > 0};
}

void GraceTimer::advance(std::chrono::duration<double> elapsed) { lasted_seconds_ += std::min(elapsed.count(), 1.0); }

}  // namespace lockstep
