#pragma once

#include <optional>
#include <vector>

#include "engine/job/recovery/crash_trial.h"
#include "engine/job/recovery/device_strikes.h"
#include "engine/job/recovery/restart_budget.h"

namespace lockstep {

/// FaultOptions::probation_seconds, or its default: 5 minutes, which shrink with a short --reconnect-grace.
double probation_seconds(const JobOptions& options);

/// Decides whether, when and on which devices a job restarts. It reads no clock and starts nothing.
class RecoveryPolicy {
 public:
  struct FaultDecision {
    bool restarts = false;
    std::optional<RequestId> guilty;  ///< The request that crashes ranks, and is to fail.
  };

  /// `devices` are those of the job's first launch.
  RecoveryPolicy(const JobOptions& options, std::vector<AvoidedDevice> devices);

  void note_ready(double now_seconds);

  FaultDecision after_fault(const Suspects& suspects, double now_seconds);

  /// The pause before the next launch, or nothing to give up.
  std::optional<double> after_failed_launch(const JobEnded& end, double now_seconds);

  /// The user has a fresh start with all devices, or else adds suspects to those that are left out.
  void restart_by_hand(const std::optional<Suspects>& without, double now_seconds);

  /// The devices to take back now. That takes a restart, so a busy job puts it off by another probation.
  std::vector<AvoidedDevice> due_devices(bool is_idle, double now_seconds) const;

  /// Takes the end of a rehearsal with those devices, and returns whether the job is to restart with them.
  bool after_rehearsal(const std::vector<AvoidedDevice>& devices, const JobEnded& end, double now_seconds);

  int attempts() const { return budget_.attempts(); }
  const DeviceStrikes& strikes() const { return strikes_; }
  CrashTrial& trial() { return trial_; }

 private:
  /// Readmits all devices, and returns false, if none would be left.
  bool keep_some_device();

  bool recovers_;
  int restart_limit_;
  double probation_seconds_;
  std::vector<AvoidedDevice> devices_;
  RestartBudget budget_;
  DeviceStrikes strikes_;
  CrashTrial trial_;
};

}  // namespace lockstep
