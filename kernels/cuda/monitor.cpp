#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <map>
#include <span>
#include <sstream>

#include "engine/base/error.h"
#include "engine/os/shared_library.h"
#include "kernels/cuda/loader.h"

namespace lockstep::cuda {
namespace {

// NVML's ABI, as far as it is used. Its header is not part of every toolkit, and this file needs no toolkit.
using NvmlDevice = struct NvmlDeviceTag*;

using Handles = std::map<int, NvmlDevice>;  // By NVML's number.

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

struct NvmlUtilization {
  unsigned gpu;
  unsigned memory;
};

constexpr int kSuccess = 0;
constexpr int kNoPermission = 4;
constexpr int kDriverNotLoaded = 9;
constexpr int kFunctionNotFound = 13;
constexpr int kCoreClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kDieSensor = 0;
constexpr int kUncorrected = 1;
constexpr int kSinceDriverLoad = 0;
constexpr unsigned long long kThrottledByPower = 0x4 | 0x80;
constexpr unsigned long long kThrottledByHeat = 0x20 | 0x40;
constexpr unsigned long long kThrottledByHardware = 0x8;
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
    if (entry.starts_with("MIG-")) {
      throw environment_error(
          "CUDA_VISIBLE_DEVICES names a MIG instance, and Lockstep needs whole GPUs. Name one of those, or use "
          "--device cpu.");
    }
    const auto match = std::ranges::find_if(all, [&](const DeviceInfo& device) {
      return entry == std::to_string(&device - all.data()) ||
             (entry.starts_with("GPU-") && device.uuid.starts_with(entry));
    });
    if (match == all.end()) break;
    if (std::ranges::count(visible, match->uuid, &DeviceInfo::uuid) > 0) {
      throw environment_error("CUDA_VISIBLE_DEVICES names GPU {} twice, which CUDA refuses.", match->index);
    }
    visible.push_back(*match);
  }
  return visible;
}

class NvmlMonitor final : public DeviceMonitor {
 public:
  std::vector<DeviceInfo> devices() override {
    if (!start()) return {};
    const Handles handles = all_handles();
    std::vector<DeviceInfo> all;
    for (const auto& [index, handle] : handles) {
      NvmlMemory memory{};
      require(call("nvmlDeviceGetMemoryInfo", handle, &memory));
      all.push_back({DeviceKind::Cuda, index, text("nvmlDeviceGetName", handle), text("nvmlDeviceGetUUID", handle),
                     static_cast<int64_t>(memory.total), static_cast<int64_t>(memory.free), memory_speed(handle)});
    }
    std::vector<DeviceInfo> visible = visible_of(all);
    Handles peers;
    for (const DeviceInfo& device : visible) peers[device.index] = handles.at(device.index);
    for (DeviceInfo& device : visible) device.peer_link = slowest_link(peers.at(device.index), peers);
    return visible;
  }

  std::optional<DeviceUsage> usage(const DeviceInfo& device, int process_id) override {
    NvmlDevice handle = nullptr;
    NvmlMemory memory{};
    if (!start() || call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(device.index), &handle) != kSuccess ||
        call("nvmlDeviceGetMemoryInfo", handle, &memory) != kSuccess) {
      return std::nullopt;
    }
    DeviceUsage usage{.total_bytes = static_cast<int64_t>(memory.total),
                      .used_bytes = static_cast<int64_t>(memory.total - memory.free),
                      .condition = condition(handle)};
    for (const GpuUser& user : users(handle)) {
      if (user.process_id == process_id && user.bytes > 0) usage.process_bytes = user.bytes;
    }
    if (NvmlUtilization busy{}; call("nvmlDeviceGetUtilizationRates", handle, &busy) == kSuccess) {
      usage.busy_percent = static_cast<int>(busy.gpu);
    }
    return usage;
  }

  GpuDriver driver() {
    GpuDriver driver;
    if (!start()) return driver;
    driver.version = text("nvmlSystemGetDriverVersion");
    // The second version asks libcuda, and so sees a container's compatibility package.
    if (call("nvmlSystemGetCudaDriverVersion_v2", &driver.cuda_version) != kSuccess) {
      call("nvmlSystemGetCudaDriverVersion", &driver.cuda_version);
    }
    for (const auto& [index, handle] : all_handles()) {
      int major = 0;
      int minor = 0;
      call("nvmlDeviceGetCudaComputeCapability", handle, &major, &minor);
      driver.cards.push_back({text("nvmlDeviceGetUUID", handle), 10 * major + minor, users(handle)});
      for (GpuUser& user : driver.cards.back().users) {
        std::getline(std::ifstream(fmt::format("/proc/{}/comm", user.process_id)), user.name);
      }
    }
    return driver;
  }

 private:
  /// An old driver lacks some functions, and must still get as far as being named as old.
  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    try {
      return library_->function<int(Arguments...)>(name)(arguments...);
    } catch (const Error&) {
      return kFunctionNotFound;
    }
  }

  /// NVML counts cards that this user may not open, and CUDA does not.
  Handles all_handles() const {
    unsigned count = 0;
    require(call("nvmlDeviceGetCount_v2", &count));
    Handles handles;
    for (unsigned index = 0; index < count; ++index) {
      NvmlDevice handle = nullptr;
      const int status = call("nvmlDeviceGetHandleByIndex_v2", index, &handle);
      if (status == kNoPermission) continue;
      require(status);
      handles.emplace(index, handle);
    }
    return handles;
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

  template <typename... Handle>
  std::string text(const char* name, Handle... handle) const {
    std::array<char, 96> buffer{};
    require(call(name, handle..., buffer.data(), static_cast<unsigned>(buffer.size())));
    return buffer.data();
  }

  double memory_speed(NvmlDevice handle) const {
    unsigned bus_bits = 0;
    unsigned megahertz = 0;
    call("nvmlDeviceGetMemoryBusWidth", handle, &bus_bits);
    call("nvmlDeviceGetMaxClockInfo", handle, kMemoryClock, &megahertz);
    return 2e6 * megahertz * bus_bits / 8;  // two transfers a cycle
  }

  LinkKind slowest_link(NvmlDevice handle, const Handles& all) const {
    const auto reaches_all_by = [&](int capability) {
      return std::ranges::all_of(all, [&](const auto& entry) {
        NvmlDevice other = entry.second;
        int status = kSuccess;
        return other == handle ||
               (call("nvmlDeviceGetP2PStatus", handle, other, capability, &status) == kSuccess && status == kSuccess);
      });
    };
    if (reaches_all_by(kPeerNvLink)) return LinkKind::NvLink;
    return reaches_all_by(kPeerRead) ? LinkKind::Pcie : LinkKind::HostMemory;
  }

  std::vector<GpuUser> users(NvmlDevice handle) const {
    std::array<NvmlProcess, 128> processes{};
    unsigned count = processes.size();
    if (call("nvmlDeviceGetComputeRunningProcesses_v2", handle, &count, processes.data()) != kSuccess) return {};
    std::vector<GpuUser> found;
    for (const NvmlProcess& process : std::span(processes).first(count)) {
      found.push_back({.process_id = static_cast<int>(process.pid),
                       .bytes = process.used_bytes == kNotAvailable ? 0 : static_cast<int64_t>(process.used_bytes)});
    }
    return found;
  }

  std::string condition(NvmlDevice handle) const {
    std::string line;
    const auto add = [&](const std::string& part) { line += (line.empty() ? "" : ", ") + part; };
    unsigned number = 0;
    if (call("nvmlDeviceGetTemperature", handle, kDieSensor, &number) == kSuccess) add(fmt::format("{} °C", number));
    if (call("nvmlDeviceGetClockInfo", handle, kCoreClock, &number) == kSuccess) add(fmt::format("{} MHz", number));
    unsigned long long reasons = 0;
    call("nvmlDeviceGetCurrentClocksThrottleReasons", handle, &reasons);
    if ((reasons & kThrottledByHeat) != 0) add("throttled by heat");
    if ((reasons & kThrottledByPower) != 0) add("throttled by power");
    if (reasons == kThrottledByHardware) add("throttled by the hardware");
    unsigned long long errors = 0;
    call("nvmlDeviceGetTotalEccErrors", handle, kUncorrected, kSinceDriverLoad, &errors);
    if (errors > 0) add(fmt::format("{} uncorrected memory error{}", errors, errors == 1 ? "" : "s"));
    return line;
  }

  std::optional<SharedLibrary> library_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<DeviceMonitor> make_monitor() { return std::make_unique<NvmlMonitor>(); }

GpuDriver describe_driver() { return NvmlMonitor().driver(); }

}  // namespace lockstep::cuda
