#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <span>
#include <sstream>

#include <fmt/format.h>

#include "engine/base/error.h"
#include "engine/os/shared_library.h"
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

struct NvmlUtilization {
  unsigned gpu;
  unsigned memory;
};

constexpr int kSuccess = 0;
constexpr int kNoPermission = 4;
constexpr int kDriverNotLoaded = 9;
constexpr int kFunctionNotFound = 13;
constexpr unsigned kMigEnabled = 1;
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

struct Card {
  NvmlDevice handle = nullptr;
  DeviceInfo device;
  std::string fault;  ///< As in GpuCard.
};

/// The cards that CUDA_VISIBLE_DEVICES names, by number or by the start of a UUID. As in CUDA, the list ends at its
/// first invalid entry.
std::vector<Card> visible_of(const std::vector<Card>& all) {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return all;
  std::vector<Card> visible;
  const auto is_listed = [&](const Card& card) {
    return std::ranges::any_of(visible, [&](const Card& other) { return other.device.index == card.device.index; });
  };
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries >> std::ws, entry, ',');) {
    if (entry.starts_with("MIG-")) {
      throw environment_error(
          "CUDA_VISIBLE_DEVICES names a MIG instance, and Lockstep needs whole GPUs. Name one of those, or use "
          "--device cpu.");
    }
    const bool is_uuid = entry.starts_with("GPU-");
    auto match = std::ranges::find_if(all, [&](const Card& card) {
      return is_uuid ? card.device.uuid.starts_with(entry) : entry == std::to_string(&card - all.data());
    });
    // A lost card does not tell its UUID.
    if (match == all.end() && is_uuid) {
      match = std::ranges::find_if(all, [&](const Card& card) { return card.device.uuid.empty() && !is_listed(card); });
    }
    if (match == all.end()) break;
    if (is_listed(*match)) {
      throw environment_error("CUDA_VISIBLE_DEVICES names GPU {} twice, which CUDA refuses.", match->device.index);
    }
    visible.push_back(*match);
  }
  return visible;
}

class NvmlMonitor final : public DeviceMonitor {
 public:
  std::vector<DeviceInfo> devices() override {
    if (!start()) return {};
    std::vector<Card> usable;
    std::vector<std::string> faults;
    for (Card& card : visible_of(all_cards())) {
      if (card.fault.empty()) {
        usable.push_back(std::move(card));
      } else {
        faults.push_back(fmt::format("{} {}", label(card.device), card.fault));
      }
    }
    if (usable.empty() && !faults.empty()) {
      throw environment_error("No GPU can be used: {}. Check with nvidia-smi, or run with --device cpu.",
                              fmt::join(faults, ", and "));
    }
    std::vector<DeviceInfo> devices;
    for (const Card& card : usable) devices.emplace_back(card.device).peer_link = slowest_link(card.handle, usable);
    return devices;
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
    require(read_text("nvmlSystemGetDriverVersion", driver.version));
    // The second version asks libcuda, and so sees a container's compatibility package.
    if (call("nvmlSystemGetCudaDriverVersion_v2", &driver.cuda_version) != kSuccess) {
      call("nvmlSystemGetCudaDriverVersion", &driver.cuda_version);
    }
    const std::vector<Card> all = all_cards();
    const std::vector<Card> visible = visible_of(all);
    for (const Card& card : all) {
      GpuCard& described =
          driver.cards.emplace_back(GpuCard{.uuid = card.device.uuid, .index = card.device.index, .fault = card.fault});
      const auto place =
          std::ranges::find(visible, described.index, [](const Card& each) { return each.device.index; });
      if (place != visible.end()) described.slot = static_cast<int>(place - visible.begin());
      if (!card.fault.empty()) continue;
      int major = 0;
      int minor = 0;
      call("nvmlDeviceGetCudaComputeCapability", card.handle, &major, &minor);
      described.capability = 10 * major + minor;
      described.users = users(card.handle);
      for (GpuUser& user : described.users) {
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
  std::vector<Card> all_cards() const {
    unsigned count = 0;
    require(call("nvmlDeviceGetCount_v2", &count));
    std::vector<Card> cards;
    for (unsigned index = 0; index < count; ++index) {
      Card card{.device = {.kind = DeviceKind::Cuda, .index = static_cast<int>(index)}};
      const int status = call("nvmlDeviceGetHandleByIndex_v2", index, &card.handle);
      if (status == kNoPermission) continue;
      card.fault = status == kSuccess ? inspect(card.handle, card.device) : silence(status);
      cards.push_back(std::move(card));
    }
    return cards;
  }

  /// Returns the card's fault.
  std::string inspect(NvmlDevice handle, DeviceInfo& device) const {
    int status = read_text("nvmlDeviceGetUUID", device.uuid, handle);
    unsigned mig_mode = 0;
    unsigned mig_mode_after_reset = 0;
    call("nvmlDeviceGetMigMode", handle, &mig_mode, &mig_mode_after_reset);
    if (mig_mode == kMigEnabled) return "is in MIG mode";
    NvmlMemory memory{};
    if (status == kSuccess) status = read_text("nvmlDeviceGetName", device.name, handle);
    if (status == kSuccess) status = call("nvmlDeviceGetMemoryInfo", handle, &memory);
    if (status != kSuccess) return silence(status);
    device.total_bytes = static_cast<int64_t>(memory.total);
    device.free_bytes = static_cast<int64_t>(memory.free);
    device.memory_bytes_per_second = memory_speed(handle);
    return "";
  }

  const char* explain(int status) const { return library_->function<const char*(int)>("nvmlErrorString")(status); }

  std::string silence(int status) const { return fmt::format("does not answer ({})", explain(status)); }

  void require(int status) const {
    if (status == kSuccess) return;
    throw environment_error("NVIDIA's driver does not answer: {}. Check it with nvidia-smi, or run with --device cpu.",
                            explain(status));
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
  int read_text(const char* name, std::string& text, Handle... handle) const {
    std::array<char, 96> buffer{};
    const int status = call(name, handle..., buffer.data(), static_cast<unsigned>(buffer.size()));
    if (status == kSuccess) text = buffer.data();
    return status;
  }

  double memory_speed(NvmlDevice handle) const {
    unsigned bus_bits = 0;
    unsigned megahertz = 0;
    call("nvmlDeviceGetMemoryBusWidth", handle, &bus_bits);
    call("nvmlDeviceGetMaxClockInfo", handle, kMemoryClock, &megahertz);
    return 2e6 * megahertz * bus_bits / 8;  // two transfers a cycle
  }

  LinkKind slowest_link(NvmlDevice handle, const std::vector<Card>& all) const {
    const auto reaches_all_by = [&](int capability) {
      return std::ranges::all_of(all, [&](const Card& card) {
        NvmlDevice other = card.handle;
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
