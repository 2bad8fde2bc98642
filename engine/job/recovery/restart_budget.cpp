#include "engine/job/recovery/restart_budget.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr double kFirstPauseSeconds = 2;
constexpr double kLongestPauseSeconds = 30;
constexpr double kAllPausesSeconds = 600;

}  // namespace

void RestartBudget::note_ready(double now_seconds) {
  ready_seconds_ = now_seconds;
  paused_seconds_ = 0;
}

void RestartBudget::note_down(double now_seconds) {
  if (ready_seconds_ && now_seconds - *ready_seconds_ >= probation_seconds_) attempts_ = 0;
  ready_seconds_.reset();
}

bool RestartBudget::spend() {
  if (attempts_ >= limit_) return false;
  ++attempts_;
  return true;
}

void RestartBudget::refund() { attempts_ = std::max(0, attempts_ - 1); }

std::optional<double> RestartBudget::next_pause_seconds() {
  if (paused_seconds_ >= kAllPausesSeconds) return std::nullopt;
  const double pause_seconds = std::min(kFirstPauseSeconds + paused_seconds_, kLongestPauseSeconds);
  paused_seconds_ += pause_seconds;
  return pause_seconds;
}

}  // namespace lockstep
