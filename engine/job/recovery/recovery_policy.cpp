#include "engine/job/recovery/recovery_policy.h"

#include <algorithm>
#include <utility>

namespace lockstep {

double probation_seconds(const JobOptions& options) {
  return options.faults.probation_seconds.value_or(std::clamp(5 * options.reconnect_seconds, 30.0, 300.0));
}

RecoveryPolicy::RecoveryPolicy(const JobOptions& options, std::vector<AvoidedDevice> devices)
    : recovers_(options.faults.recover),
      restart_limit_(options.faults.restart_limit),
      probation_seconds_(probation_seconds(options)),
      devices_(std::move(devices)),
      budget_(restart_limit_, probation_seconds_),
      strikes_(probation_seconds_) {}

void RecoveryPolicy::note_ready(double now_seconds) {
  budget_.note_ready(now_seconds);
  strikes_.note_ready(now_seconds);
}

RecoveryPolicy::FaultDecision RecoveryPolicy::after_fault(const Suspects& suspects, double now_seconds) {
  budget_.note_down(now_seconds);
  // A request's crashes count neither against the job nor against a device, or one caller could bring both down.
  if (const std::optional<CrashTrial::Conviction> conviction = trial_.note_loss(suspects.crash)) {
    if (conviction->earlier) {
      budget_.refund();
      for (const AvoidedDevice& device : conviction->earlier->devices) strikes_.pardon(device);
    }
    return {true, conviction->request};
  }
  if (!budget_.spend()) return {};
  for (const AvoidedDevice& device : suspects.devices) {
    strikes_.note_fault(device, suspects.reason, now_seconds);
    if (suspects.are_silent) strikes_.note_absence(device, suspects.reason, now_seconds);
  }
  keep_some_device();
  return {true};
}

std::optional<double> RecoveryPolicy::after_failed_launch(const JobEnded& end, double now_seconds) {
  const Failure& failure = end.failure.value();
  if (failure.code == ErrorCode::ModelLost) return std::nullopt;
  const std::vector<AvoidedDevice> left_out = strikes_.left_out();
  if (end.culprit && recovers_ && std::ranges::find(left_out, *end.culprit) == left_out.end()) {
    strikes_.note_absence(*end.culprit, failure.message, now_seconds);
    if (keep_some_device()) return 0;
  } else if (failure.kind == ErrorKind::BadInput && !left_out.empty()) {
    strikes_.readmit_all();  // The model, or the user's split, needs them.
    if (!recovers_) return 0;
  }
  return recovers_ ? budget_.next_pause_seconds() : std::nullopt;
}

void RecoveryPolicy::restart_by_hand(const std::optional<Suspects>& without, double now_seconds) {
  budget_ = RestartBudget(restart_limit_, probation_seconds_);
  budget_.spend();
  trial_ = {};
  if (!without) {
    strikes_ = DeviceStrikes(probation_seconds_);
    return;
  }
  for (const AvoidedDevice& device : without->devices) {
    // The user's word counts as the second strike.
    for (int strike = 0; strike < 2; ++strike) strikes_.note_fault(device, without->reason, now_seconds);
  }
  keep_some_device();
}

std::vector<AvoidedDevice> RecoveryPolicy::due_devices(bool is_idle, double now_seconds) const {
  if (!recovers_ || strikes_.due(now_seconds - (is_idle ? 0 : probation_seconds_)).empty()) return {};
  return strikes_.due(now_seconds);
}

bool RecoveryPolicy::after_rehearsal(const std::vector<AvoidedDevice>& devices, const JobEnded& end,
                                     double now_seconds) {
  if (!end.failure) {
    for (const AvoidedDevice& device : devices) strikes_.readmit(device);
    budget_.note_down(now_seconds);
    trial_.note_loss(std::nullopt);
    return true;
  }
  const auto is_culprit = [&](const AvoidedDevice& device) { return end.culprit && covers(*end.culprit, device); };
  const bool is_explained = std::ranges::any_of(devices, is_culprit);
  for (const AvoidedDevice& device : devices) {
    if (!is_explained || is_culprit(device)) strikes_.note_absence(device, end.failure->message, now_seconds);
  }
  return false;
}

bool RecoveryPolicy::keep_some_device() {
  const std::vector<AvoidedDevice> left_out = strikes_.left_out();
  const bool none_is_left = std::ranges::all_of(devices_, [&](const AvoidedDevice& device) {
    return std::ranges::any_of(left_out, [&](const AvoidedDevice& avoided) { return covers(avoided, device); });
  });
  if (none_is_left) strikes_.readmit_all();
  return !none_is_left;
}

}  // namespace lockstep
