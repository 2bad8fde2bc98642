#pragma once

#include "kernels/cuda/primitives/async_copy.cuh"
#include "kernels/cuda/primitives/device_math.cuh"

namespace lockstep::cuda {

/// A barrier in shared memory that counts arrivals and, on Hopper, copied bytes.
struct CopyBarrier {
  uint32_t address;

  __device__ void start(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  /// One arrival, for all that the warp has done.
  __device__ void arrive_as_warp() const {
    __syncwarp();
    if (threadIdx.x % kWarp != 0) return;
    asm volatile("{\n.reg .b64 state;\nmbarrier.arrive.shared::cta.b64 state, [%0];\n}" ::"r"(address) : "memory");
  }

  /// One arrival, once this thread's cp.async copies so far have landed.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  /// Hopper only.
  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  /// Hopper only.
  __device__ void arrive_in_block(int cluster_rank) const {
    asm volatile(
        "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(address),
        "r"(cluster_rank)
        : "memory");
  }

  /// Until the phase of this parity has ended. A fresh barrier has just ended an odd one.
  __device__ void wait(int parity) const {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "{\n.reg .pred ended;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
#else
    asm volatile(
        "{\n.reg .pred ended;\nagain:\nmbarrier.test_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended nanosleep.u32 20;\n@!ended bra again;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
#endif
  }
};

/// A place in a ring of stages, as a copying or a multiplying thread goes round it. Each stage has two barriers.
struct BarrierRing {
  static constexpr int kStageBytes = 16;

  uint32_t barriers;
  int stages;
  int slot = 0;
  int parity = 0;

  __device__ CopyBarrier filled() const { return {barriers + slot * kStageBytes}; }
  __device__ CopyBarrier emptied() const { return {filled().address + kStageBytes / 2}; }
  __device__ void advance() {
    if (++slot < stages) return;
    slot = 0;
    parity ^= 1;
  }

  /// All threads call it, and then synchronise.
  __device__ void start(int fillers, int emptiers) const {
    if (threadIdx.x >= stages) return;
    const BarrierRing place{barriers, stages, static_cast<int>(threadIdx.x)};
    place.filled().start(fillers);
    place.emptied().start(emptiers);
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  }
};

}  // namespace lockstep::cuda
