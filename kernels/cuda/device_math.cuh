#pragma once

#include <cstdint>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "engine/backend/matrix.h"

namespace lockstep::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

/// Waits until every earlier kernel has ended and its writes can be seen.
__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Once every block has said so, the next kernel may start and run up to its own wait.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// For a short kernel with nothing to prepare.
__device__ inline void take_turn() {
  let_next_kernel_start();
  wait_for_earlier_kernels();
}

__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

template <typename T>
__device__ T* row_of(const MatrixView& matrix, int row) {
  return static_cast<T*>(matrix.data) + row * matrix.stride;
}

__device__ inline float widen(uint16_t bits, DType type) {
  return type == DType::BFloat16 ? __uint_as_float(uint32_t{bits} << 16) : __half2float(__ushort_as_half(bits));
}

__device__ inline uint16_t narrow(float value, DType type) {
  return type == DType::BFloat16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                                 : __half_as_ushort(__float2half_rn(value));
}

__device__ inline uint32_t narrow_pair(float low, float high, DType type) {
  return narrow(low, type) | (uint32_t{narrow(high, type)} << 16);
}

__device__ inline float load(const MatrixView& matrix, int row, int column) {
  if (matrix.type == DType::Float32) return row_of<float>(matrix, row)[column];
  return widen(row_of<uint16_t>(matrix, row)[column], matrix.type);
}

__device__ inline void store(const MatrixView& matrix, int row, int column, float value) {
  if (matrix.type == DType::Float32) {
    row_of<float>(matrix, row)[column] = value;
  } else {
    row_of<uint16_t>(matrix, row)[column] = narrow(value, matrix.type);
  }
}

/// Four neighbouring elements, the first at a multiple of four.
struct alignas(16) Quad {
  float at[4];
};

__device__ inline Quad load_quad(const void* row, DType type, int column) {
  if (type == DType::Float32) return *reinterpret_cast<const Quad*>(static_cast<const float*>(row) + column);
  const uint2 bits = *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(row) + column);
  return {{widen(bits.x & 0xFFFF, type), widen(bits.x >> 16, type), widen(bits.y & 0xFFFF, type),
           widen(bits.y >> 16, type)}};
}

/// Leaves out what lies beyond the matrix's columns.
__device__ inline void store_quad(const MatrixView& matrix, int row, int column, const Quad& quad) {
  if (column + 4 > matrix.columns) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (column + i < matrix.columns) store(matrix, row, column + i, quad.at[i]);
    }
  } else if (matrix.type == DType::Float32) {
    *reinterpret_cast<Quad*>(row_of<float>(matrix, row) + column) = quad;
  } else {
    *reinterpret_cast<uint2*>(row_of<uint16_t>(matrix, row) + column) = {
        narrow_pair(quad.at[0], quad.at[1], matrix.type), narrow_pair(quad.at[2], quad.at[3], matrix.type)};
  }
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Maximum {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ int operator()(int a, int b) const { return max(a, b); }
};

/// Combines each group of kLanes lanes in a fixed butterfly. Every lane gets the same result.
template <int kLanes = kWarp, typename T, typename Combine>
__device__ T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// The butterfly within each warp, then one over the warps. Every thread gets the same result.
template <int kThreads, typename T, typename Combine>
__device__ T reduce_block(T value, Combine combine) {
  constexpr int kWarps = kThreads / kWarp;
  __shared__ T of_warp[kWarps];
  value = reduce_lanes(value, combine);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[threadIdx.x % kWarps];
  __syncthreads();
  return reduce_lanes<kWarps>(value, combine);
}

}  // namespace lockstep::cuda
