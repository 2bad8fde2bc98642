#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/job/recovery/supervisor.h"

namespace lockstep {

/// Finds out, beside a job that runs, whether a restart with more devices would get as far as its ranks. Without it, a
/// host that is still down or a model that has changed would cost a sound job its life. It asks the user nothing.
class Rehearsal {
 public:
  /// `ended` is called from another thread.
  Rehearsal(const ControllerFactory& make_controller, LaunchJob order, std::vector<AvoidedDevice> devices,
            std::function<void(JobEnded)> ended);

  /// Stops it, and waits for that.
  ~Rehearsal() = default;
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  /// Those that the order has, and the job has not.
  const std::vector<AvoidedDevice>& devices() const { return devices_; }

 private:
  std::vector<AvoidedDevice> devices_;
  Controller* questioner_ = nullptr;  ///< For its own thread, which outlasts the owning pointer.
  std::unique_ptr<Controller> controller_;
};

}  // namespace lockstep
