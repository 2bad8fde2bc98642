#include "kernels/cuda/loader.h"

#include <cstdlib>

#include "engine/base/error.h"
#include "engine/base/shared_library.h"
#include "kernels/cuda/entry.h"

namespace lockstep::cuda {
namespace {

void set_default(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 0); }

void configure_libraries(const BackendSetup& setup) {
  // Ranks of one host must see each other's GPUs for NCCL to copy between them, so the device is chosen by its UUID.
  set_default("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
  set_default("NCCL_DEBUG", "WARN");
  // NCCL's monitor listens on a fixed port, and does not see collectives inside graphs.
  set_default("NCCL_RAS_ENABLE", "0");
  if (setup.address.starts_with("127.") || setup.address == "::1") set_default("NCCL_SOCKET_IFNAME", "lo");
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
