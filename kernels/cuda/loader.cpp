#include "kernels/cuda/loader.h"

#include <algorithm>
#include <cstdlib>

#include <fmt/format.h>

#include "engine/api/cuda_backends.h"
#include "engine/base/error.h"
#include "engine/os/files.h"
#include "engine/os/shared_library.h"
#include "kernels/cuda/entry.h"

namespace lockstep::cuda {
namespace {

// These are what the back end depends on. A launch sets the defaults that a site may change.
void configure_libraries(const BackendSetup& setup) {
  // Numbers in CUDA_VISIBLE_DEVICES must mean to CUDA what they meant to the monitor.
  ::setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
  // A transfer must be queued when its call returns, since the next kernel follows at once.
  ::setenv("NCCL_COMM_BLOCKING", "1", 1);
  // A drill makes one rank record a step that its peers replay, so recording must not involve them.
  ::setenv("NCCL_GRAPH_REGISTER", "0", 0);
  // NCCL refuses two ranks on one GPU unless they claim to be on different hosts.
  if (setup.shares_device) ::setenv("NCCL_HOSTID", fmt::format("lockstep-rank-{}", setup.topology.rank).c_str(), 1);
}

// CUDA may fail to start beside a lost card, shows a MIG instance in place of all whole GPUs, and numbers the cards in
// its own way beside either.
void hide_faulty_cards(const GpuDriver& driver) {
  if (std::ranges::all_of(driver.cards, [](const GpuCard& card) { return card.fault.empty(); })) return;
  std::vector<std::string> usable;
  for (const DeviceInfo& device : make_monitor()->devices()) usable.push_back(device.uuid);
  ::setenv("CUDA_VISIBLE_DEVICES", fmt::format("{}", fmt::join(usable, ",")).c_str(), 1);
}

SharedLibrary load_backend(const std::filesystem::path& file) { return {{file.string()}, "the CUDA back end"}; }

// A launch has checked the driver before it sets the variable.
int choose_backend(const std::filesystem::path& library_folder, const GpuDriver& driver, const DeviceInfo& device) {
  const std::vector<int> backends = list_backends(library_folder);
  if (backends.empty()) throw environment_error("This build of Lockstep has no CUDA back end. {}", kAddCudaAdvice);
  if (environment_variable(kCudaBackendVariable)) return backends.front();

  const auto card = std::ranges::find(driver.cards, device.uuid, &GpuCard::uuid);
  const int capability = card != driver.cards.end() ? card->capability : 0;
  const std::vector<int> usable = backends_that_run(backends, driver.cuda_version, capability);
  if (!usable.empty()) return usable.front();
  throw environment_error("NVIDIA's driver {} runs CUDA {}, and this build needs CUDA {}. Install a newer driver.",
                          driver.version, format_cuda_version(driver.cuda_version),
                          format_cuda_version(oldest_driver_for(backends.back(), capability)));
}

}  // namespace

std::vector<int> list_backends(const std::filesystem::path& library_folder) {
  const std::optional<std::string> wanted = environment_variable(kCudaBackendVariable);
  std::vector<int> majors;
  std::vector<int> versions;
  for (const auto& [major, file] : cuda_backend_files(library_folder)) {
    majors.push_back(major);
    if (wanted && *wanted != std::to_string(major)) continue;
    versions.push_back(load_backend(file).function<decltype(lockstep_cuda_version)>("lockstep_cuda_version")());
    if (cuda_major(versions.back()) != major) {
      throw environment_error("{} was built with CUDA {}. Install Lockstep again.", file.string(),
                              format_cuda_version(versions.back()));
    }
  }
  if (versions.empty() && !majors.empty()) {
    throw bad_input("{} is '{}', and this build has no such back end. Set it to {}, or leave it out.",
                    kCudaBackendVariable, wanted.value_or(""), fmt::join(majors, " or "));
  }
  return versions;
}

std::unique_ptr<Backend> make_backend(const std::filesystem::path& library_folder, const BackendSetup& setup,
                                      Recorder& recorder) {
  configure_libraries(setup);
  static const GpuDriver kDriver = describe_driver();
  hide_faulty_cards(kDriver);
  const int major = cuda_major(choose_backend(library_folder, kDriver, setup.device));
  const SharedLibrary library = load_backend(cuda_backend_files(library_folder).at(major));
  return std::unique_ptr<Backend>(
      library.function<decltype(lockstep_make_cuda_backend)>("lockstep_make_cuda_backend")(setup, recorder));
}

}  // namespace lockstep::cuda
