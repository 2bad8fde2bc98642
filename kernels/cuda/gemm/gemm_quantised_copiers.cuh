#pragma once

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/primitives/barriers.cuh"
#include "kernels/cuda/quantised/operands.cuh"

/// The stages of gemm_quantised.cu, and the warps that fill them.
namespace lockstep::cuda::quantised {

inline constexpr int kCopierWarps = 4;

/// A stage's inputs of one row. The spare unit puts the same place of eight rows in eight banks.
inline constexpr int kInputRowBytes = kSuperblock * 2 + kCopyUnitBytes;

/// A block's chains are numbered [tile][weight, gate][part]. The inputs are one part, whose segments a chain takes in
/// turn, or else each segment is a part. A stage holds each chain's weights, then the inputs as [part][row].
struct Work {
  MatrixView out;
  MatrixView in;
  Linear linear;
  PackedLayout layout;
  int inputs;  ///< Padded to kTile.
  int segment_turns;
  int parts;
  int turns;  ///< Of one part.
  int tile_chains;
  int chains;
  int passes;  ///< Over the weights, each for some rows.
  int pass_rows;
  int stages;
  int stage_bytes;
  int early_turns;  ///< Whose weights are asked for before the previous kernel has ended.

  __host__ __device__ int outputs() const { return chains / tile_chains * kTile; }
  __host__ __device__ int turn_bytes() const { return 2 * layout.chunk.bytes; }
  __host__ __device__ int weight_bytes() const { return chains * turn_bytes(); }
};

/// What one block makes.
struct Patch {
  int first_output;
  int first_row;
  int rows;
};

/// A copier warp's part in bringing the weights, turn after turn: every fourth chain, of which each lane knows one.
/// Tiles past the last repeat it, and weights past the last input become zero.
template <typename Operands>
class WeightFeed {
 public:
  __device__ WeightFeed(const Work& work, const Patch& patch, int copier)
      : count_(as_varying(ceil_div(work.chains - copier, kCopierWarps))),
        turn_bytes_(as_varying(work.turn_bytes())),
        tile_bytes_(as_varying(ceil_div(work.inputs, kQuantChunk) * work.layout.chunk.bytes)),
        target_(as_varying(copier * work.turn_bytes() + own_)),
        policy_(work.passes == 1 ? read_once_policy() : ordinary_policy()) {
    const int chain = copier + threadIdx.x % kWarp * kCopierWarps;
    const int tile = min(patch.first_output / kTile + chain / work.tile_chains, (work.out.columns - 1) / kTile);
    const Weight& weight = chain % work.tile_chains < work.parts ? work.linear.weight : work.linear.gate;
    tile_ = reinterpret_cast<uint64_t>(row_of<uint16_t>(weight.values, tile * kTile));
    offset_ = chain % work.parts * work.turns * turn_bytes_;
  }

  __device__ void copy_turn(uint32_t stage) {
    uint32_t target = stage + target_;
#pragma unroll 1
    for (int index = 0; index < count_; ++index, target += kCopierWarps * turn_bytes_) {
      const int offset = __shfl_sync(kAllLanes, offset_, index) + own_;
      const auto* source = reinterpret_cast<const std::byte*>(__shfl_sync(kAllLanes, tile_, index)) + offset;
#pragma unroll
      for (int done = 0; done < 2 * Operands::kMostBytes; done += kWarp * kCopyUnitBytes) {
        if (done < turn_bytes_ - own_)
          copy_unit_or_zeros(target + done, source + done, done < tile_bytes_ - offset, policy_);
      }
    }
    offset_ += turn_bytes_;
  }

 private:
  int own_ = threadIdx.x % kWarp * kCopyUnitBytes;
  int count_;
  int turn_bytes_;
  int tile_bytes_;
  uint32_t target_;
  uint64_t policy_;
  uint64_t tile_;
  int offset_;
};

/// Likewise for the inputs: some rows of one part. Inputs past the last become zero.
class InputFeed {
 public:
  __device__ InputFeed(const Work& work, const Patch& patch, int copier) {
    const int part = copier % work.parts;
    const int sharers = kCopierWarps / work.parts;
    const int first_row = copier / work.parts;
    const int own = threadIdx.x % kWarp * kCopyUnitBytes;
    const int input = part * work.turns * kSuperblock + own / 2;
    count_ = as_varying(first_row < sharers ? ceil_div(patch.rows - first_row, sharers) : 0);
    remaining_ = as_varying(work.inputs - input);
    source_ = row_of<uint16_t>(work.in, patch.first_row + first_row) + input;
    source_step_ = as_varying(sharers * work.in.stride);
    target_ = as_varying(work.weight_bytes() + (part * patch.rows + first_row) * kInputRowBytes + own);
    target_step_ = as_varying(sharers * kInputRowBytes);
  }

  __device__ void copy_turn(uint32_t stage) {
    constexpr int kAtOnce = 4;
    const auto copy_row = [&](uint32_t index) {
      copy_unit_or_zeros(stage + target_ + index * target_step_, source_ + index * source_step_, remaining_ > 0,
                         policy_);
    };
#pragma unroll 1
    for (int first = 0; first < count_; first += kAtOnce) {
#pragma unroll
      for (int index = first; index < first + kAtOnce; ++index) {
        if (index < count_) copy_row(index);
      }
    }
    source_ += kSuperblock;
    remaining_ -= kSuperblock;
  }

 private:
  int count_;
  int remaining_;
  const uint16_t* source_;
  uint32_t source_step_;
  uint32_t target_;
  uint32_t target_step_;
  uint64_t policy_ = ordinary_policy();
};

/// A lone warp takes several cycles for each instruction, so all that a copier can is worked out once, and passed
/// through as_varying(), or the compiler would work it out again for each turn.
template <typename Operands>
__device__ void run_copier(const Work& work, const Patch& patch, uint32_t memory, BarrierRing ring, int copier) {
  const int stage_bytes = as_varying(work.stage_bytes);
  ring.stages = as_varying(ring.stages);
  WeightFeed<Operands> weights(work, patch, copier);
#pragma unroll 1
  for (int turn = 0; turn < work.early_turns; ++turn) weights.copy_turn(memory + turn * stage_bytes);
  InputFeed inputs(work, patch, copier);
  const int turns = as_varying(work.turns);
  wait_for_earlier_kernels();
  if (work.linear.precedes_sibling) let_next_kernel_start();
#pragma unroll 1
  for (int turn = 0; turn < work.early_turns; ++turn, ring.advance()) {
    inputs.copy_turn(memory + ring.slot * stage_bytes);
    ring.filled().arrive_after_copies();
  }
#pragma unroll 1
  for (int turn = work.early_turns; turn < turns; ++turn, ring.advance()) {
    ring.emptied().wait(ring.parity ^ 1);
    weights.copy_turn(memory + ring.slot * stage_bytes);
    inputs.copy_turn(memory + ring.slot * stage_bytes);
    ring.filled().arrive_after_copies();
  }
  let_next_kernel_start();
}

}  // namespace lockstep::cuda::quantised
