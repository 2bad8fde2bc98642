#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

enum class DeviceKind : uint8_t { Cpu, Cuda };

/// How ranks reach each other, fastest first.
enum class LinkKind : uint8_t {
  NvLink,
  Pcie,        ///< GPUs copy to each other directly.
  HostMemory,  ///< They cannot, as with most consumer cards.
  Loopback,    ///< Sockets, between CPU ranks or ranks that share a GPU.
  Network,
};

struct DeviceInfo {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;  ///< A GPU's number on its host, as nvidia-smi shows it.
  std::string name;
  std::string uuid;
  int64_t total_bytes = 0;  ///< For a CPU, the host's RAM.
  int64_t free_bytes = 0;
  double memory_bytes_per_second = 0;   ///< The rated peak; 0 if unknown.
  LinkKind peer_link = LinkKind::Pcie;  ///< The slowest to another visible GPU of its host.
  int64_t host_free_bytes = 0;          ///< For a GPU, the free RAM of its host; 0 if unknown.
  int cores = 0;                        ///< For a CPU, those that a job may use; 0 if unknown.
};

/// "GPU 0" or "CPU".
inline std::string label(const DeviceInfo& device) {
  return device.kind == DeviceKind::Cuda ? "GPU " + std::to_string(device.index) : "CPU";
}

/// What a device can do at best, as measured now. 0 stands for a figure that does not apply.
struct DeviceSpeed {
  double copy_bytes_per_second = 0;  ///< Within the device, read plus written.
  double host_bytes_per_second = 0;  ///< From pinned host memory to the device.
  double gemm_seconds = 0;           ///< The vendor's library on the GEMMs of the rank's layers, in a full step.
};

struct DeviceUsage {
  int64_t total_bytes = 0;
  int64_t used_bytes = 0;                ///< By all processes.
  std::optional<int64_t> process_bytes;  ///< By the rank; a container can hide it.
  std::optional<int> busy_percent;       ///< Of the last moment, by all processes.
  std::string condition;                 ///< A GPU's temperature, clock, throttling and memory errors, in a line.
};

/// Watches one kind of device from outside the ranks.
class DeviceMonitor {
 public:
  virtual ~DeviceMonitor() = default;

  /// The devices that this host offers, in slot order.
  virtual std::vector<DeviceInfo> devices() = 0;

  /// Nothing if the device does not answer.
  virtual std::optional<DeviceUsage> usage(const DeviceInfo& device, int process_id) = 0;
};

}  // namespace lockstep
