#pragma once

#include <algorithm>

#include "kernels/cuda/attention/attention_block.cuh"
#include "kernels/cuda/primitives/sm90.cuh"

/// The ring in shared memory through which blocks of keys and values reach WGMMA.
namespace lockstep::cuda {

/// The bytes of two 8 × 8 matrices, which are 16 depths of eight rows.
inline constexpr int kMatrixPairBytes = 8 * kTile * sizeof(uint16_t);

/// __syncthreads() for a group of four warps. Barrier 1 is that of meet_block().
__device__ inline void synchronize_own_group() { synchronize_threads(2 + threadIdx.x / kGroupThreads, kGroupThreads); }

/// The chunks of the result that one thread block computes. The sums of more would not fit the registers, so wider
/// heads are scored by two.
template <int kChunks>
inline constexpr int kStagedValueChunks = std::min(kChunks, 8);

/// A block in the order of a 16-bit cache. Chunks of keys past the head's own are zero.
template <int kChunks>
struct Stage {
  uint4 keys[kBlockPages][kChunks * kWarp];
  uint4 values[kBlockPages][kStagedValueChunks<kChunks> * kWarp];
  uint4 factors[kBlockPages][kFactorUnits];  ///< For an 8-bit cache.
};

template <int kChunks>
struct StageRing {
  static constexpr int kStages = kChunks <= 8 ? 4 : 3;

  Stage<kChunks> stages[kStages];
  uint4 barriers[2][kStages];

  /// Where one of the `blocks` lies. The stage depends on its own number alone, and is a constant in an unrolled loop.
  __device__ BarrierRing place(unsigned block, Range blocks) const { return place_in(barriers[0], block, blocks); }

  /// For an 8-bit cache: this counts as filled once the block's codes have landed.
  __device__ BarrierRing landing(unsigned block, Range blocks) const { return place_in(barriers[1], block, blocks); }

  __device__ uint64_t keys_operand(int slot) const {
    const uint64_t first = matrices_operand(shared_address(stages[0].keys), kChunks * kMatrixPairBytes);
    return moved_operand(first, slot * sizeof stages[0]);
  }

  __device__ uint64_t values_operand(int slot, int page) const {
    const uint64_t first = matrices_operand(shared_address(stages[0].values), kMatrixPairBytes);
    return moved_operand(first, slot * sizeof stages[0] + page * sizeof stages[0].values[0]);
  }

 private:
  __device__ static BarrierRing place_in(const uint4* ring, unsigned block, Range blocks) {
    return {shared_address(ring), kStages, static_cast<int>(block % kStages),
            static_cast<int>((block - blocks.begin) / kStages % 2)};
  }
};

/// The keys that a thread block attends to.
struct KeyBlocks {
  int first_page;
  int kv_head;
  int last_position;
  Range blocks;
};

}  // namespace lockstep::cuda
