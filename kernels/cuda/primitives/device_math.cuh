#pragma once

#include <cstdint>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "engine/inference/backend/matrix.h"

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
__device__ inline void pdl_wait() {
  let_next_kernel_start();
  wait_for_earlier_kernels();
}

/// The warp's number in its block, in a way that tells the compiler that all lanes agree.
__device__ inline int uniform_warp() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

/// __syncthreads() for so many threads, which are all at this place in the code. `barrier` is from 1 to 15.
__device__ inline void synchronize_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Unlike __syncthreads(), this barrier may be reached from different places in the code.
__device__ inline void meet_block() { asm volatile("barrier.sync 1, %0;" ::"r"(blockDim.x) : "memory"); }

__device__ inline uint64_t device_time_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Likewise, for a multiple of 16 bytes. Before Hopper it does nothing.
__device__ inline void prefetch_run_to_l2(const void* address, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
#endif
}

/// For one thread of each of `expected` parties, after its party's writes. True in the last, which then sees all of
/// them, and leaves `arrivals` at zero again.
__device__ inline bool arrive_last(int* arrivals, int expected) {
  __threadfence();
  const bool last = atomicAdd(arrivals, 1) + 1 == expected;
  if (last) *arrivals = 0;
  __threadfence();
  return last;
}

/// How many have called arrive_last(). Their writes can then be seen.
__device__ inline int read_arrivals(const int* arrivals) {
  int count;
  asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(count) : "l"(arrivals) : "memory");
  return count;
}

__device__ inline float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

__device__ inline float exponential(float x) { return power_of_two(1.44269504089F * x); }
__device__ inline float sigmoid(float x) { return __fdividef(1.0F, 1.0F + exponential(-x)); }

template <typename T, typename Element = T>
__device__ T* row_of(const MatrixView& matrix, int row) {
  return reinterpret_cast<T*>(static_cast<Element*>(matrix.data) + row * matrix.stride);
}

__device__ inline float widen(uint16_t bits, DType type) {
  return type == DType::BFloat16 ? __uint_as_float(uint32_t{bits} << 16) : __half2float(__ushort_as_half(bits));
}

__device__ inline uint16_t narrow(float value, DType type) {
  return type == DType::BFloat16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                                 : __half_as_ushort(__float2half_rn(value));
}

__device__ inline uint32_t narrow_pair(float low, float high, DType type) {
  uint32_t pair;
  if (type == DType::BFloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <DType kType>
__device__ uint32_t fma_pair(uint32_t a, uint32_t b, uint32_t c) {
  if constexpr (kType == DType::BFloat16) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

/// Keeps the compiler from putting off the computing of a value until its use.
__device__ inline uint4 pinned(uint4 a) {
  asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w));
  return a;
}

/// (bits & mask) ^ flips in one instruction, where the compiler would spend two on two constants.
__device__ inline uint32_t mask_and_flip(uint32_t bits, uint32_t mask, uint32_t flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(bits) : "r"(mask), "r"(flips));
  return bits;
}

/// __byte_perm(), except that a selector with its top bit set fills its place with the selected byte's sign.
__device__ inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selectors));
  return low;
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

__device__ inline Quad widen_quad(uint2 bits, DType type) {
  return {{widen(bits.x & 0xFFFF, type), widen(bits.x >> 16, type), widen(bits.y & 0xFFFF, type),
           widen(bits.y >> 16, type)}};
}

__device__ inline Quad widen_quad(Quad quad, DType /*float32*/) { return quad; }

__device__ inline Quad load_quad(const void* row, DType type, int column) {
  if (type == DType::Float32) return *reinterpret_cast<const Quad*>(static_cast<const float*>(row) + column);
  return widen_quad(*reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(row) + column), type);
}

__device__ inline uint2 narrow_quad(const Quad& quad, DType type) {
  return {narrow_pair(quad.at[0], quad.at[1], type), narrow_pair(quad.at[2], quad.at[3], type)};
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
    *reinterpret_cast<uint2*>(row_of<uint16_t>(matrix, row) + column) = narrow_quad(quad, matrix.type);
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

/// The butterfly within each warp, then one over the warps. Every thread gets the same result. With several `values`,
/// it is that of a block so many times as large, whose thread i × kThreads + t has this one's values[i].
template <int kThreads, typename T, int kCount, typename Combine>
__device__ T reduce_block(const T (&values)[kCount], Combine combine) {
  constexpr int kWarps = kCount * kThreads / kWarp;
  __shared__ T of_warp[kWarps];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const T value = reduce_lanes(values[i], combine);
    if (threadIdx.x % kWarp == 0) of_warp[(i * kThreads + threadIdx.x) / kWarp] = value;
  }
  __syncthreads();
  const T value = of_warp[threadIdx.x % kWarps];
  __syncthreads();
  return reduce_lanes<kWarps>(value, combine);
}

template <int kThreads, typename T, typename Combine>
  requires std::is_arithmetic_v<T>
__device__ T reduce_block(T value, Combine combine) {
  const T values[] = {value};
  return reduce_block<kThreads>(values, combine);
}

}  // namespace lockstep::cuda
