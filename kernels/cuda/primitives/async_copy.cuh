#pragma once

#include <cstdint>

/// Copies from global to shared memory that run beside the thread that asked for them.
namespace lockstep::cuda {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// For what a step reads once, and should not push activations out of L2.
__device__ inline uint64_t read_once_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ inline uint64_t ordinary_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

inline constexpr int kCopyUnitBytes = 16;

__device__ inline void copy_unit(uint32_t target, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
}

__device__ inline void copy_word(uint32_t target, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(source) : "memory");
}

/// Copies so many bytes, and writes zeros after them.
__device__ inline void copy_part_of_unit(uint32_t target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes) : "memory");
}

/// Writes zeros unless the source `exists`.
__device__ inline void copy_unit_or_zeros(uint32_t target, const void* source, bool exists) {
  copy_part_of_unit(target, source, exists ? kCopyUnitBytes : 0);
}

/// Hides from the compiler that all lanes have the same value.
__device__ inline uint32_t as_varying(uint32_t value) {
  const uint32_t lane = threadIdx.x % 32;
  return __shfl_sync(0xFFFFFFFF, value + lane, lane) - lane;
}

/// If a part of `target` is known to be the same in all lanes, ptxas can emit an illegal instruction for this, so pass
/// it through as_varying(). tests/gpu/check.py looks for that in the machine code.
__device__ inline void copy_unit_with(uint32_t target, const void* source, uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "l"(policy)
               : "memory");
}

/// Likewise, but writes zeros unless the source `exists`.
__device__ inline void copy_unit_or_zeros(uint32_t target, const void* source, bool exists, uint64_t policy) {
  asm volatile(
      "{\n.reg .pred absent;\nsetp.eq.b32 absent, %2, 0;\n"
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, absent, %3;\n}" ::"r"(target),
      "l"(source), "r"(int{exists}), "l"(policy)
      : "memory");
}

__device__ inline void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `pending` of this thread's groups are unfinished. The instruction takes only a constant.
template <int kMostPending, int kLeastPending = 0>
__device__ void wait_for_copies(int pending = kMostPending) {
  constexpr int kMiddle = (kLeastPending + kMostPending) / 2;
  if constexpr (kLeastPending == kMostPending) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kMostPending) : "memory");
  } else if (pending <= kMiddle) {
    wait_for_copies<kMiddle, kLeastPending>(pending);
  } else {
    wait_for_copies<kMostPending, kMiddle + 1>(pending);
  }
}

}  // namespace lockstep::cuda
