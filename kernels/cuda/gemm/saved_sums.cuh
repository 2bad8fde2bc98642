#pragma once

#include <cuda_runtime.h>

namespace lockstep::cuda {

/// A thread's sums wait in global memory as vectors that lie `stride` apart, so that a warp's accesses coalesce.
template <int kCount>
__device__ void save_sums(float4* saved, int stride, const float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) __stcg(saved + i / 4 * stride, {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
}

template <int kCount>
__device__ void add_saved_sums(const float4* saved, int stride, float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 quad = __ldcg(saved + i / 4 * stride);
    sums[i] += quad.x;
    sums[i + 1] += quad.y;
    sums[i + 2] += quad.z;
    sums[i + 3] += quad.w;
  }
}

}  // namespace lockstep::cuda
