#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace lockstep::cpu {

/// Operations::delta_net.
void run_delta_net(const Kernels& kernels, ThreadPool& pool, const Batch& batch, MatrixView out, MatrixView in,
                   const DeltaNet& layer);

}  // namespace lockstep::cpu
