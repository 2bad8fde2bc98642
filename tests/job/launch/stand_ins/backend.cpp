// Plays the CUDA back end with the CPU's. With STAND_IN_BAD_PEER_COPIES, rank 1 receives a wrong bit unless NCCL's
// peer-to-peer copies are turned off, and with STAND_IN_BAD_RDMA likewise. A test sets its version by rewriting the
// text in a copy of the file.

#include <cstdio>
#include <cstdlib>

#include <fmt/core.h>

#include "engine/os/files.h"
#include "engine/os/nccl_settings.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/entry.h"
#include "kernels/cuda/runtime/vendor_library.h"

int lockstep_cuda_version() {
  static const char* volatile text = "version=00000";
  return std::atoi(text + sizeof "version");
}

lockstep::Backend* lockstep_make_cuda_backend(const lockstep::BackendSetup& setup, lockstep::Recorder& recorder) {
  using lockstep::environment_variable;
  fmt::print(stderr, "back end {}\n{}\n", lockstep_cuda_version(),
             environment_variable("LOCKSTEP_GPU_LIBRARIES").value_or(""));
  fmt::print(stderr, "visible: {}\n", environment_variable("CUDA_VISIBLE_DEVICES").value_or("all"));
  if (environment_variable("STAND_IN_LOAD_NCCL")) lockstep::cuda::load_vendor_library("libnccl.so.2", "NCCL");
  for (const lockstep::Setting& setting : lockstep::read_nccl_settings())
    fmt::print(stderr, "{}={}\n", setting.name, setting.value);
  fmt::print(stderr, "NCCL's key: {}\n", setup.gather_key.empty() ? "none" : "given");
  if (environment_variable("STAND_IN_LOAD_VERBS")) {
    auto* version = lockstep::SharedLibrary({"libibverbs.so.1"}, "RDMA").function<size_t()>("cublasLtGetVersion");
    fmt::print(stderr, "verbs: {}\n", version());
  }
  const auto is_bad = [](const char* wish, const char* cure) {
    return environment_variable(wish) && environment_variable(cure) != "1";
  };
  lockstep::BackendSetup own = setup;
  if (setup.topology.rank == 1 &&
      (is_bad("STAND_IN_BAD_PEER_COPIES", "NCCL_P2P_DISABLE") || is_bad("STAND_IN_BAD_RDMA", "NCCL_IB_DISABLE"))) {
    own.drill = {1, 0, lockstep::Site::end_of_layer(0), lockstep::DrillFault::Corrupt};
  }
  return lockstep::cpu::make_backend(own, recorder).release();
}
