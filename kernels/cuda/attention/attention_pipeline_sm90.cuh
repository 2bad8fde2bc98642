#pragma once

#include "kernels/cuda/attention/attention_tile_sm90.cuh"

namespace lockstep::cuda {

/// A group of four warps takes one head's queries through their blocks of keys. Each step starts the scoring of a block
/// and the weighing of the values before it, and then computes the block's weights while the other group has the tensor
/// cores.
template <DType kType, int kChunks, typename Element>
class HeadPipeline {
 public:
  __device__ HeadPipeline(const AttentionCall& call, const TileWork& work, const StageRing<kChunks>& ring,
                          HeadTile<kChunks>& tile, int head)
      : call_(call), work_(work), ring_(ring), tile_(tile), head_(head), queries_(tile) {
    total_[0] = total_[1] = Softmax::start(call.layer, head);
  }

  __device__ void run() {
    const Range blocks = work_.keys.blocks;
    // Every query sees all keys of these blocks, and another block follows each.
    const Range inner{ceil_div(call_.layer.first_visible(work_.keys.last_position), kBlockTokens),
                      min((work_.tile.first_position + 1) / kBlockTokens, blocks.end - 1)};
    take_first(blocks.begin);
    for (unsigned block = blocks.begin + 1; block < blocks.end;) {
      if (!kUnrolls || block % kKvSplitBlocks != 1 || block < inner.begin || block + kKvSplitBlocks > inner.end) {
        step<false>(block++);
        continue;
      }
      const unsigned split_start = block / kKvSplitBlocks * kKvSplitBlocks;
#pragma unroll
      for (int i = 1; i <= kKvSplitBlocks; ++i) step<true>(split_start + i);
      block += kKvSplitBlocks;
    }
    finish(blocks.end - 1);
  }

 private:
  using Sums = WeightedSums<kStagedValueChunks<kChunks>>;

  /// A warp's branches and address arithmetic leave the tensor cores idle. A split's worth of inner steps has hardly
  /// any once unrolled, if the stages repeat with the splits.
  static constexpr bool kUnrolls = StageRing<kChunks>::kStages == kKvSplitBlocks;

  /// Whether a step waits for the next block while its own is scored. That is too early for a short ring, and for
  /// blocks that must first be expanded.
  static constexpr bool kLooksAhead = StageRing<kChunks>::kStages > 3 && !kIsFp8<Element>;

  __device__ BarrierRing place(unsigned block) const { return ring_.place(block, work_.keys.blocks); }
  __device__ void await(unsigned block) const { place(block).filled().wait(place(block).parity); }

  __device__ void start_scoring(unsigned block) {
    queries_.start_scoring(scores_, ring_.keys_operand(place(block).slot));
  }

  /// A split's first block replaces the sums of the one before.
  __device__ void start_weighing(unsigned block) {
    wgmma_fence();
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      group_multiply_add<kType>(split_sums_.at, weights_[page], ring_.values_operand(place(block).slot, page),
                                page > 0 || block % kKvSplitBlocks != 0);
    }
    wgmma_commit();
  }

  /// All four warps must wait at the same place in the code.
  __device__ void end_weighing() {
    wgmma_wait<0>();
    pin(split_sums_.at);
  }

  __device__ void mask(unsigned block) {
    const int first_key = block * kBlockTokens;
    const int last_position = work_.keys.last_position;
    if (first_key >= call_.layer.first_visible(last_position) &&
        first_key + kBlockTokens <= work_.tile.first_position + 1)
      return;
    const int position = work_.tile.first_position + first_own_row() + threadIdx.x % kWarp / 4;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      scores_.mask(half, first_key, min(position + 8 * half, last_position), call_.layer);
  }

  /// For a split's first block.
  __device__ void choose_shifts() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      split_[half] = {};
      split_[half].make_room(scores_.maximum(half, call_.layer));
    }
  }

  /// For its later blocks. The lanes compare their maxima only if one of them finds no room for its own, and then it
  /// returns true.
  __device__ bool raise_shifts(float (&factors)[2]) {
    const float greatest[2] = {scores_.lane_maximum(0, call_.layer), scores_.lane_maximum(1, call_.layer)};
    const bool lacks_room = split_[0].lacks_room_for(greatest[0]) || split_[1].lacks_room_for(greatest[1]);
    if (!__any_sync(kAllLanes, lacks_room)) return false;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      factors[half] = split_[half].make_room(reduce_lanes<4>(greatest[half], Maximum{}));
    return true;
  }

  __device__ void compute_weights(const float (&factors)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      split_[half].add(factors[half], scores_.exponentiate(half, split_[half].shift, call_.layer));
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) weights_[page] = pinned(scores_.rounded<kType>(page));
  }

  __device__ Blend end_split(int half) { return total_[half].append(join_lanes(split_[half])); }

  __device__ void take_first(unsigned block) {
    await(block);
    start_scoring(block);
    wgmma_wait<0>();
    pin(scores_.at);
    mask(block);
    choose_shifts();
    compute_weights({1, 1});
    if (kLooksAhead && block + 1 < work_.keys.blocks.end) await(block + 1);
  }

  template <bool kIsInner>
  __device__ void step(unsigned block) {
    if (!kLooksAhead) await(block);
    start_scoring(block);
    start_weighing(block - 1);
    if (kLooksAhead && (kIsInner || block + 1 < work_.keys.blocks.end)) await(block + 1);
    const bool starts_split = block % kKvSplitBlocks == 0;
    Blend blends[2];
    if (starts_split) {
#pragma unroll
      for (int half = 0; half < 2; ++half) blends[half] = end_split(half);
    }

    wgmma_wait<1>();
    pin(scores_.at);
    if (!kIsInner) mask(block);
    float factors[2] = {1, 1};
    if (starts_split) choose_shifts();
    const bool rescales = !starts_split && raise_shifts(factors);

    end_weighing();
    place(block - 1).emptied().arrive_as_warp();
    if (starts_split) total_sums_.append(blends, split_sums_);
    if (rescales) split_sums_.rescale(factors);
    compute_weights(factors);
    pin(split_sums_.at);
  }

  __device__ void finish(unsigned block) {
    start_weighing(block);
    const Blend blends[2] = {end_split(0), end_split(1)};
    end_weighing();
    total_sums_.append(blends, split_sums_);
    if (work_.tile.is_shared_prefix) return total_sums_.save_prefix(call_, work_.tile, first_own_row(), head_, total_);
    store_results<kType>(call_, work_, head_, total_sums_, total_, tile_);
  }

  const AttentionCall& call_;
  const TileWork& work_;
  const StageRing<kChunks>& ring_;
  HeadTile<kChunks>& tile_;
  int head_;
  QueryOperands<kType, kChunks> queries_;
  BlockScores scores_;
  uint4 weights_[kBlockPages];
  Softmax split_[2];
  Sums split_sums_;
  Softmax total_[2];  ///< Over the splits before this one.
  Sums total_sums_;
};

}  // namespace lockstep::cuda
