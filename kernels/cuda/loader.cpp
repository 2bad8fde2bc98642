#include "kernels/cuda/loader.h"

#include <array>
#include <cstdlib>

#include <ifaddrs.h>
#include <netdb.h>

#include "engine/base/error.h"
#include "engine/base/shared_library.h"
#include "kernels/cuda/entry.h"

namespace lockstep::cuda {
namespace {

void set_default(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 0); }

std::optional<std::string> interface_with(const std::string& address) {
  if (address.starts_with("127.")) return "lo";
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, ::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    std::array<char, NI_MAXHOST> text{};
    const socklen_t length = entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    if (::getnameinfo(entry->ifa_addr, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0 &&
        address == text.data()) {
      return entry->ifa_name;
    }
  }
  return std::nullopt;
}

void configure_libraries(const BackendSetup& setup) {
  // Numbers in CUDA_VISIBLE_DEVICES must mean to CUDA what they meant to the monitor.
  set_default("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
  set_default("NCCL_DEBUG", "WARN");
  // NCCL's monitor listens on a fixed port, and does not see collectives inside graphs.
  set_default("NCCL_RAS_ENABLE", "0");
  // Left to itself, NCCL takes the first interface that it finds, whether or not the peers can reach it.
  if (const auto name = interface_with(setup.address)) set_default("NCCL_SOCKET_IFNAME", "=" + *name);
  // NCCL refuses two ranks on one GPU unless they claim to be on different hosts.
  if (setup.shares_device) ::setenv("NCCL_HOSTID", fmt::format("lockstep-rank-{}", setup.topology.rank).c_str(), 1);
}

}  // namespace

std::unique_ptr<Backend> make_backend(const std::filesystem::path& library_folder, const BackendSetup& setup,
                                      Recorder& recorder) {
  const std::filesystem::path file = library_folder / kBackendLibrary;
  if (!std::filesystem::exists(file)) {
    throw environment_error(
        "This build of Lockstep has no CUDA back end. Build it where the CUDA toolkit and NCCL's header are installed, "
        "or run with --device cpu.");
  }
  configure_libraries(setup);
  const SharedLibrary library({file.string()}, "the CUDA back end");
  return std::unique_ptr<Backend>(
      library.function<decltype(lockstep_make_cuda_backend)>("lockstep_make_cuda_backend")(setup, recorder));
}

}  // namespace lockstep::cuda
