#include "engine/cluster/agent/survey/host_survey.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <future>
#include <thread>

#include <gnu/libc-version.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "engine/api/cuda_backends.h"
#include "engine/cluster/agent/survey/gpu_libraries.h"
#include "engine/cluster/agent/survey/rdma_survey.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/inference/hub/shared_disk.h"
#include "engine/os/files.h"
#include "engine/os/nccl_settings.h"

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

std::vector<DeviceInfo> processors(const DeviceMonitors& monitors) {
  std::vector<DeviceInfo> devices = monitors.cpu->devices();
  for (DeviceInfo& device : devices) device.cores = usable_cores();
  return devices;
}

void add_interfaces(HostInspected& host) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    const socklen_t length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> text{};
    if (::getnameinfo(entry->ifa_addr, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) continue;
    if (std::string_view(text.data()).starts_with("fe80:")) continue;
    host.inventory.addresses.emplace_back(text.data());
    host.facts.interfaces.emplace_back(entry->ifa_name);
  }
}

// Or could be made.
bool is_writable(fs::path folder) {
  while (::access(folder.c_str(), F_OK) != 0 && folder.has_relative_path()) folder = folder.parent_path();
  return ::access((folder / ".").c_str(), W_OK) == 0;
}

std::string describe_system() {
  constexpr std::string_view kKey = "PRETTY_NAME=";
  std::string name = "Linux";
  std::ifstream release("/etc/os-release");
  for (std::string line; std::getline(release, line);) {
    if (line.starts_with(kKey)) name = line.substr(kKey.size());
  }
  std::erase(name, '"');
  utsname system{};
  ::uname(&system);
  return fmt::format("{}, kernel {}, {}", name, system.release, system.machine);
}

void add_gpu_software(HostInspected& host, const DeviceMonitors& monitors) {
  HostFacts& facts = host.facts;
  facts.cuda_backends = monitors.cuda_backends();
  facts.backend_is_forced = environment_variable(kCudaBackendVariable).has_value();
  const GpuDriver& driver = facts.driver.emplace(monitors.driver());
  std::vector<std::future<FoundLibraries>> searches;
  for (const int backend : backends_that_run(facts.cuda_backends, driver.cuda_version, /*card_capability=*/0)) {
    for (const GpuLibraryKind kind : {GpuLibraryKind::Nccl, GpuLibraryKind::Cublas}) {
      searches.push_back(
          std::async(std::launch::async, find_gpu_libraries, kind, cuda_major(backend), node_command({})));
    }
  }
  for (auto& search : searches) {
    FoundLibraries found = search.get();
    std::ranges::move(found.libraries, std::back_inserter(facts.libraries));
    std::ranges::move(found.failures, std::back_inserter(facts.library_failures));
  }
}

std::vector<std::string> describe_software(const HostFacts& facts) {
  const char* origin = environment_variable("LOCKSTEP_NODE_LOADER") ? " from the bundle" : "";
  std::vector<std::string> lines{describe_system(), fmt::format("glibc {}{}", ::gnu_get_libc_version(), origin)};
  if (const std::optional<GpuDriver>& driver = facts.driver) {
    lines.push_back(
        fmt::format("NVIDIA driver {}, for CUDA {}", driver->version, format_cuda_version(driver->cuda_version)));
  }
  for (const GpuLibrary& library : facts.libraries) {
    lines.push_back(fmt::format("{}, for CUDA {}", describe(library), library.cuda_major));
  }
  return lines;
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
  if (wanted == DeviceKind::Cpu) return processors(monitors);
  std::vector<DeviceInfo> gpus = monitors.cuda->devices();
  for (DeviceInfo& gpu : gpus) gpu.host_free_bytes = monitors.cpu->devices().at(0).free_bytes;
  if (!gpus.empty()) return gpus;
  if (has_gpu_without_driver(pci_folder)) {
    throw environment_error("There is an NVIDIA GPU, but NVIDIA's driver is missing. Install it, or use --device cpu.");
  }
  if (wanted == DeviceKind::Cuda) {
    throw environment_error("No NVIDIA GPU was found. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.");
  }
  return processors(monitors);
}

Inventory inspect_host(const DeviceMonitors& monitors, std::optional<DeviceKind> wanted) {
  const std::string machine = machine_identity();
  return {.version = LOCKSTEP_VERSION,
          .machine = machine,
          .network = machine + link_name("/proc/self/ns/net"),
          .cores = usable_cores(),
          .devices = choose_devices(monitors, wanted)};
}

HostInspected survey_host(const DeviceMonitors& monitors, const InspectHost& request) {
  const fs::path model_cache = HubSettings::from_environment().cache;
  HostInspected host{.facts = {.program = node_program(),
                               .shared_memory_bytes = free_disk_bytes("/dev/shm"),
                               .model_cache = model_cache,
                               .model_cache_free_bytes = is_writable(model_cache) ? free_disk_bytes(model_cache) : 0}};
  try {
    host.inventory = inspect_host(monitors, request.device);
    if (host.inventory.devices.front().kind == DeviceKind::Cuda) add_gpu_software(host, monitors);
  } catch (const Error& error) {
    host.facts.device_failure = to_failure(error);
    host.inventory = inspect_host(monitors, DeviceKind::Cpu);
  }
  add_interfaces(host);
  host.facts.nccl_settings = read_nccl_settings();
  survey_rdma(host.facts);
  host.inventory.software = describe_software(host.facts);
  return host;
}

}  // namespace lockstep
