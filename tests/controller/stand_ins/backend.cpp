// Plays the CUDA back end with the CPU's. With STAND_IN_BAD_PEER_COPIES, rank 1 receives a wrong bit unless NCCL's
// peer-to-peer copies are turned off.

#include <cstdio>

#include <fmt/core.h>

#include "engine/base/files.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/entry.h"

lockstep::Backend* lockstep_make_cuda_backend(const lockstep::BackendSetup& setup, lockstep::Recorder& recorder) {
  using lockstep::environment_variable;
  fmt::print(stderr, "{}\n", environment_variable("LOCKSTEP_GPU_LIBRARIES").value_or(""));
  lockstep::BackendSetup own = setup;
  if (environment_variable("STAND_IN_BAD_PEER_COPIES") && environment_variable("NCCL_P2P_DISABLE") != "1" &&
      setup.topology.rank == 1) {
    own.drill = {1, 0, {lockstep::SiteKind::MlpHidden, 0}, lockstep::DrillFault::Corrupt};
  }
  return lockstep::cpu::make_backend(own, recorder).release();
}
