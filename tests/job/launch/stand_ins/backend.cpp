// Plays the CUDA back end with the CPU's. With STAND_IN_BAD_PEER_COPIES, rank 1 receives a wrong bit unless NCCL's
// peer-to-peer copies are turned off. A test sets its version by rewriting the text in a copy of the file.

#include <cstdio>
#include <cstdlib>

#include <fmt/core.h>

#include "engine/os/files.h"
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
  lockstep::BackendSetup own = setup;
  if (environment_variable("STAND_IN_BAD_PEER_COPIES") && environment_variable("NCCL_P2P_DISABLE") != "1" &&
      setup.topology.rank == 1) {
    own.drill = {1, 0, lockstep::Site::end_of_layer(0), lockstep::DrillFault::Corrupt};
  }
  return lockstep::cpu::make_backend(own, recorder).release();
}
