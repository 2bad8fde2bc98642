#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

#include "engine/base/error.h"
#include "engine/base/shared_library.h"
#include "kernels/cuda/loader.h"

namespace lockstep::cuda {
namespace {

// NVML's ABI, as far as it is used. Its header is not part of every toolkit, and this file needs no toolkit.
using NvmlDevice = struct NvmlDeviceTag*;

struct NvmlMemory {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

struct NvmlProcess {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

constexpr int kSuccess = 0;
constexpr int kDriverNotLoaded = 9;
constexpr int kMemoryClock = 2;
constexpr int kPeerRead = 0;
constexpr int kPeerNvLink = 2;
constexpr unsigned long long kNotAvailable = ~0ULL;

/// The devices that CUDA_VISIBLE_DEVICES names, by number or by the start of a UUID. As in CUDA, the list ends at its
/// first invalid entry.
std::vector<DeviceInfo> visible_of(const std::vector<DeviceInfo>& all) {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return all;
  std::vector<DeviceInfo> visible;
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries >> std::ws, entry, ',');) {
    const auto match = std::ranges::find_if(all, [&](const DeviceInfo& device) {
      return entry == std::to_string(device.index) || (entry.starts_with("GPU-") && device.uuid.starts_with(entry));
    });
    if (match == all.end()) break;
    visible.push_back(*match);
  }
  return visible;
}

class NvmlMonitor final : public DeviceMonitor {
 public:
  std::vector<DeviceInfo> devices() override {
    if (!start()) return {};
    unsigned count = 0;
    require(call("nvmlDeviceGetCount_v2", &count));
    std::vector<NvmlDevice> handles(count);
    for (unsigned index = 0; index < count; ++index)
      require(call("nvmlDeviceGetHandleByIndex_v2", index, &handles[index]));
    std::vector<DeviceInfo> all;
    for (NvmlDevice handle : handles) {
      NvmlMemory memory{};
      require(call("nvmlDeviceGetMemoryInfo", handle, &memory));
      all.push_back({DeviceKind::Cuda, static_cast<int>(all.size()), text("nvmlDeviceGetName", handle),
                     text("nvmlDeviceGetUUID", handle), static_cast<int64_t>(memory.total),
                     static_cast<int64_t>(memory.free), memory_speed(handle), slowest_link(handle, handles)});
    }
    return visible_of(all);
  }

  std::optional<DeviceUsage> usage(const DeviceInfo& device, int process_id) override {
    NvmlDevice handle = nullptr;
    NvmlMemory memory{};
    if (!start() || call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(device.index), &handle) != kSuccess ||
        call("nvmlDeviceGetMemoryInfo", handle, &memory) != kSuccess) {
      return std::nullopt;
    }
    return DeviceUsage{static_cast<int64_t>(memory.total), static_cast<int64_t>(memory.total - memory.free),
                       process_bytes(handle, process_id)};
  }

 private:
  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return library_->function<int(Arguments...)>(name)(arguments...);
  }

  void require(int status) const {
    if (status == kSuccess) return;
    throw environment_error("NVIDIA's driver does not answer: {}. Check it with nvidia-smi, or run with --device cpu.",
                            library_->function<const char*(int)>("nvmlErrorString")(status));
  }

  /// False on a host without the driver.
  bool start() {
    if (started_) return true;
    try {
      library_.emplace(std::vector<std::string>{"libnvidia-ml.so.1"}, "NVML");
    } catch (const Error&) {
      return false;
    }
    const int status = call("nvmlInit_v2");
    if (status == kDriverNotLoaded) return false;
    require(status);
    started_ = true;
    return true;
  }

  std::string text(const char* name, NvmlDevice handle) const {
    std::array<char, 96> buffer{};
    require(call(name, handle, buffer.data(), static_cast<unsigned>(buffer.size())));
    return buffer.data();
  }

  double memory_speed(NvmlDevice handle) const {
    unsigned bus_bits = 0;
    unsigned megahertz = 0;
    call("nvmlDeviceGetMemoryBusWidth", handle, &bus_bits);
    call("nvmlDeviceGetMaxClockInfo", handle, kMemoryClock, &megahertz);
    return 2e6 * megahertz * bus_bits / 8;  // two transfers a cycle
  }

  LinkKind slowest_link(NvmlDevice handle, const std::vector<NvmlDevice>& all) const {
    const auto reaches_all_by = [&](int capability) {
      return std::ranges::all_of(all, [&](NvmlDevice other) {
        int status = kSuccess;
        return other == handle ||
               (call("nvmlDeviceGetP2PStatus", handle, other, capability, &status) == kSuccess && status == kSuccess);
      });
    };
    if (reaches_all_by(kPeerNvLink)) return LinkKind::NvLink;
    return reaches_all_by(kPeerRead) ? LinkKind::Pcie : LinkKind::HostMemory;
  }

  std::optional<int64_t> process_bytes(NvmlDevice handle, int process_id) const {
    std::array<NvmlProcess, 128> processes{};
    unsigned count = processes.size();
    if (call("nvmlDeviceGetComputeRunningProcesses_v2", handle, &count, processes.data()) != kSuccess) return {};
    for (const NvmlProcess& process : std::span(processes).first(count)) {
      if (process.pid == static_cast<unsigned>(process_id) && process.used_bytes != kNotAvailable) {
        return static_cast<int64_t>(process.used_bytes);
      }
    }
    return {};
  }

  std::optional<SharedLibrary> library_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<DeviceMonitor> make_monitor() { return std::make_unique<NvmlMonitor>(); }

}  // namespace lockstep::cuda
