#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "engine/job/attempt/attempt.h"

namespace lockstep {

/// Finds out, beside a job that runs, whether a restart with more devices would get as far as its ranks. Without it, a
/// host that is still down or a model that has changed would cost a sound job its life. It asks the user nothing.
class Rehearsal {
 public:
  /// `order` avoids the devices, and the rehearsal does not.
  Rehearsal(const AttemptFactory& start_attempt, TaskQueue& tasks, LaunchJob order, std::vector<AvoidedDevice> devices);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  const std::vector<AvoidedDevice>& devices() const { return devices_; }

  /// Returns its end, once that has come.
  std::optional<JobEnded> tick(std::chrono::milliseconds elapsed);

 private:
  void note(const AttemptEvent& reported);

  std::vector<AvoidedDevice> devices_;
  std::vector<AttemptCommand> refusals_;  ///< Of the logins' questions, until the next tick.
  std::optional<JobEnded> end_;
  std::unique_ptr<Attempt> attempt_;
};

}  // namespace lockstep
