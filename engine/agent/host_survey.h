#pragma once

#include <filesystem>
#include <memory>

#include "engine/protocol/messages.h"

namespace lockstep {

/// The implementations that a program has chosen.
struct DeviceMonitors {
  std::shared_ptr<DeviceMonitor> cpu;
  std::shared_ptr<DeviceMonitor> cuda;

  DeviceMonitor& of(DeviceKind kind) const { return kind == DeviceKind::Cuda ? *cuda : *cpu; }
};

/// The devices for a job. Unless the CPU is asked for, GPUs that cannot be used are an error, never a reason to fall
/// back to it. `pci_folder` is where the kernel lists its cards.
std::vector<DeviceInfo> choose_devices(const DeviceMonitors& monitors, std::optional<DeviceKind> wanted,
                                       const std::filesystem::path& pci_folder = "/sys/bus/pci/devices");

Inventory inspect_host(const DeviceMonitors& monitors, std::optional<DeviceKind> wanted);

/// Finds or downloads a model, and checks it.
ModelFound find_model(const FindModel& wanted, const DownloadObserver& observer = {});

}  // namespace lockstep
