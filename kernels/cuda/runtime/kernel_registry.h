#pragma once

namespace lockstep::cuda {

/// Loads all kernels of this back end onto the current device. CUDA would load each at its first launch, inside a timed
/// step, and for a card without machine code also compile it there. CUDA_MODULE_LOADING=EAGER would prevent that too,
/// but fill the GPU with every kernel of NCCL and cuBLASLt.
void load_all_kernels();

}  // namespace lockstep::cuda
