#include "engine/agent/host_survey.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <thread>

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sched.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

std::string link_name(const fs::path& link) {
  std::error_code absent;
  return fs::read_symlink(link, absent).filename();
}

// A card that has NVIDIA's driver and is not offered, or that is set aside for a virtual machine, was hidden on
// purpose.
bool has_gpu_without_driver(const fs::path& pci_folder) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(pci_folder, absent), [](const fs::path& card) {
    const bool nvidia_gpu = first_word(card / "vendor") == "0x10de" && first_word(card / "class").starts_with("0x03");
    const std::string driver = link_name(card / "driver");
    return nvidia_gpu && driver != "nvidia" && driver != "vfio-pci";
  });
}

/// Those that this process may run on, and that its container's quota pays for.
int usable_cores() {
  cpu_set_t allowed;
  const bool known = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  int cores = known ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
  double quota = 0;
  double period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
  }
  return std::max(cores, 1);
}

std::vector<std::string> interface_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<std::string> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    const socklen_t length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> text{};
    if (::getnameinfo(entry->ifa_addr, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) continue;
    const bool link_local = std::string_view(text.data()).starts_with("fe80:");
    if (!link_local) addresses.emplace_back(text.data());
  }
  return addresses;
}

std::string machine_identity() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  const std::string boot = first_word("/proc/sys/kernel/random/boot_id");
  return boot.empty() ? name.data() : boot;
}

}  // namespace

std::vector<DeviceInfo> choose_devices(const DeviceMonitors& monitors, std::optional<DeviceKind> wanted,
                                       const fs::path& pci_folder) {
  if (wanted == DeviceKind::Cpu) return monitors.cpu->devices();
  std::vector<DeviceInfo> gpus = monitors.cuda->devices();
  if (!gpus.empty()) return gpus;
  if (has_gpu_without_driver(pci_folder)) {
    throw environment_error("There is an NVIDIA GPU, but NVIDIA's driver is missing. Install it, or use --device cpu.");
  }
  if (wanted == DeviceKind::Cuda) {
    throw environment_error("No NVIDIA GPU was found. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.");
  }
  return monitors.cpu->devices();
}

Inventory inspect_host(const DeviceMonitors& monitors, std::optional<DeviceKind> wanted) {
  const std::string machine = machine_identity();
  return {.version = LOCKSTEP_VERSION,
          .machine = machine,
          .network = machine + link_name("/proc/self/ns/net"),
          .cores = usable_cores(),
          .addresses = interface_addresses(),
          .devices = choose_devices(monitors, wanted)};
}

ModelFound find_model(const FindModel& wanted, const DownloadObserver& observer) {
  const bool required = wanted.weights == WeightNeed::Required;
  // A config that cannot run, such as a quantised one, is refused before its weights are downloaded.
  if (required)
    describe_model(fs::absolute(locate_model(wanted.name, ModelParts::Config, observer)), WeightSource::None);
  const fs::path folder =
      fs::absolute(locate_model(wanted.name, required ? ModelParts::Everything : ModelParts::Config, observer));
  if (wanted.weights != WeightNeed::None) {
    try {
      return {folder, describe_model(folder, WeightSource::Checkpoint)};
    } catch (const Error&) {
      if (required) throw;
    }
  }
  return {folder, describe_model(folder, WeightSource::None)};
}

}  // namespace lockstep
