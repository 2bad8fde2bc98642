#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "engine/cluster/protocol/messages.h"

namespace lockstep {

/// The implementations that a program has chosen.
struct DeviceMonitors {
  std::shared_ptr<DeviceMonitor> cpu;
  std::shared_ptr<DeviceMonitor> cuda;
  std::function<GpuDriver()> driver;  ///< Asked only where there are GPUs, as is the next.
  std::function<std::vector<int>()> cuda_backends;

  DeviceMonitor& of(DeviceKind kind) const { return kind == DeviceKind::Cuda ? *cuda : *cpu; }
};

/// The devices for a job. Unless the CPU is asked for, GPUs that cannot be used are an error, never a reason to fall
/// back to it. `pci_folder` is where the kernel lists its cards.
std::vector<DeviceInfo> choose_devices(const DeviceMonitors& monitors, std::optional<DeviceKind> wanted,
                                       const std::filesystem::path& pci_folder = "/sys/bus/pci/devices");

/// The host and its devices, without its addresses and software.
Inventory inspect_host(const DeviceMonitors& monitors, std::optional<DeviceKind> wanted);

/// All that a controller asks. GPUs that cannot be used are a fact here, not an error.
HostInspected survey_host(const DeviceMonitors& monitors, const InspectHost& request);

}  // namespace lockstep
