#pragma once

#include "kernels/cuda/primitives/async_copy.cuh"
#include "kernels/cuda/primitives/device_math.cuh"

/// The m16n8k16 MMA, and how its operands get into registers. With g = lane / 4 and q = lane % 4, a lane holds
/// - of A (16 × 16): rows g and g + 8, columns 2q, 2q + 1 and the same + 8;
/// - of B (16 × 8): column g, rows 2q, 2q + 1 and the same + 8;
/// - of the sums (16 × 8): columns 2q and 2q + 1 of row g, then of row g + 8.
namespace lockstep::cuda {

template <DType kType>
__device__ void multiply_add(float* sums, const uint4& a, uint32_t b0, uint32_t b1) {
  if constexpr (kType == DType::BFloat16) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
}

/// Each lane points at 8 elements: those of row lane % 16 that start at column 8 * (lane / 16). If lanes 8i to 8i + 7
/// point at the i-th eight elements of eight columns of B instead, it gives the operands B of two steps.
__device__ inline uint4 load_a(uint32_t address) {
  uint4 a;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w)
               : "r"(address)
               : "memory");
  return a;
}

}  // namespace lockstep::cuda
