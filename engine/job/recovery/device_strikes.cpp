#include "engine/job/recovery/device_strikes.h"

#include <algorithm>
#include <cmath>

#include "engine/job/recovery/suspects.h"

namespace lockstep {
namespace {

constexpr int kFaultsToLeaveOut = 2;

// In probations.
constexpr double kFirstAbsence = 0.1;
constexpr double kLongestTerm = 16;
constexpr double kStrikeMemory = 12;

}  // namespace

DeviceStrikes::Strikes& DeviceStrikes::strike(const AvoidedDevice& device, const std::string& reason,
                                              double now_seconds) {
  std::erase_if(devices_, [&](const Strikes& each) {
    return !each.term_seconds && now_seconds - each.latest_seconds > kStrikeMemory * probation_seconds_;
  });
  auto found = std::ranges::find(devices_, device, &Strikes::device);
  if (found == devices_.end()) found = devices_.insert(found, Strikes{device});
  found->latest_seconds = now_seconds;
  found->reason = reason;
  return *found;
}

void DeviceStrikes::note_fault(const AvoidedDevice& device, const std::string& reason, double now_seconds) {
  Strikes& strikes = strike(device, reason, now_seconds);
  if (++strikes.faults < kFaultsToLeaveOut) return;
  strikes.term_seconds = probation_seconds_ * std::min(std::exp2(strikes.faults - kFaultsToLeaveOut), kLongestTerm);
  strikes.due_seconds.reset();
}

void DeviceStrikes::note_absence(const AvoidedDevice& device, const std::string& reason, double now_seconds) {
  Strikes& strikes = strike(device, reason, now_seconds);
  const double term_seconds = probation_seconds_ * std::min(kFirstAbsence * std::exp2(strikes.absences++), 1.0);
  if (strikes.due_seconds) {
    strikes.due_seconds = now_seconds + term_seconds;
  } else {
    strikes.term_seconds = std::max(term_seconds, strikes.term_seconds.value_or(0));
  }
}

void DeviceStrikes::pardon(const AvoidedDevice& device) {
  const auto found = std::ranges::find(devices_, device, &Strikes::device);
  if (found == devices_.end() || found->faults == 0) return;
  --found->faults;
  readmit(device);
}

void DeviceStrikes::note_ready(double now_seconds) {
  for (Strikes& strikes : devices_) {
    if (strikes.term_seconds && !strikes.due_seconds) strikes.due_seconds = now_seconds + *strikes.term_seconds;
  }
}

void DeviceStrikes::readmit(const AvoidedDevice& device) {
  const auto found = std::ranges::find(devices_, device, &Strikes::device);
  if (found == devices_.end()) return;
  found->latest_seconds = found->due_seconds.value_or(found->latest_seconds);
  found->term_seconds.reset();
  found->due_seconds.reset();
}

void DeviceStrikes::readmit_all() {
  for (const AvoidedDevice& device : left_out()) readmit(device);
}

std::vector<AvoidedDevice> DeviceStrikes::left_out() const {
  std::vector<AvoidedDevice> devices;
  for (const Strikes& strikes : devices_) {
    if (strikes.term_seconds) devices.push_back(strikes.device);
  }
  return devices;
}

std::vector<AvoidedDevice> DeviceStrikes::due(double now_seconds) const {
  std::vector<AvoidedDevice> devices;
  for (const Strikes& strikes : devices_) {
    if (strikes.due_seconds && now_seconds >= *strikes.due_seconds) devices.push_back(strikes.device);
  }
  return devices;
}

std::vector<LeftOutDevice> DeviceStrikes::report() const {
  std::vector<LeftOutDevice> devices;
  for (const Strikes& strikes : devices_) {
    if (strikes.term_seconds) devices.push_back({strikes.device.host, name_on_host(strikes.device), strikes.reason});
  }
  return devices;
}

}  // namespace lockstep
