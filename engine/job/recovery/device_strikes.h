#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/job/events.h"

namespace lockstep {

/// Which devices and hosts a job does without, and when each is due to be tried again.
class DeviceStrikes {
 public:
  explicit DeviceStrikes(double probation_seconds) : probation_seconds_(probation_seconds) {}

  /// The second leaves the device out for the probation, and each further one for twice as long as the one before.
  void note_fault(const AvoidedDevice& device, const std::string& reason, double now_seconds);

  /// It cannot take part now. That leaves it out at once, for a time that starts short and grows to the probation.
  void note_absence(const AvoidedDevice& device, const std::string& reason, double now_seconds);

  /// Takes back a fault that had another cause.
  void pardon(const AvoidedDevice& device);

  /// Terms begin when the job runs again.
  void note_ready(double now_seconds);

  /// These keep the strikes, so that one more fault leaves the device out again.
  void readmit(const AvoidedDevice& device);
  void readmit_all();

  std::vector<AvoidedDevice> left_out() const;
  std::vector<AvoidedDevice> due(double now_seconds) const;
  std::vector<LeftOutDevice> report() const;

 private:
  struct Strikes {
    AvoidedDevice device;
    int faults = 0;
    int absences = 0;
    double latest_seconds = 0;  ///< Of its last strike, or the end of its last term.
    std::string reason;
    std::optional<double> term_seconds;  ///< While it is left out.
    std::optional<double> due_seconds;   ///< Once that term has begun.
  };

  Strikes& strike(const AvoidedDevice& device, const std::string& reason, double now_seconds);

  double probation_seconds_;
  std::vector<Strikes> devices_;
};

}  // namespace lockstep
