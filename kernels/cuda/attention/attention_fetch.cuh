#pragma once

#include "kernels/cuda/attention/attention_block.cuh"

/// How a warp that attends for a single token gets its part of a split: the keys of one block, and some chunks of the
/// values of every block.
namespace lockstep::cuda {

/// The chunks of values that a warp weighs.
template <int kChunks>
inline constexpr int kOwnChunks = kChunks / kKvSplitBlocks;

/// One split of a sequence's keys.
struct SplitKeys {
  int first_page;
  int kv_head;
  int first_key;
  int last_position;
  Range blocks;  ///< Those with a visible key, counted from the split's first. The others may have no pages.
};

/// The warp's part comes in steps, each of one unit for each lane and page of a block. They are reached in order, and a
/// few are always on their way into a ring in dynamic shared memory. A warp reads only what it copied itself.
template <typename Element, int kChunks>
class SplitSteps {
  static constexpr int kDepth = 4;
  using Ring = uint4[kDepth][kBlockPages][kKvSplitBlocks * kWarp];

 public:
  static constexpr int kSharedBytes = sizeof(Ring);

  __device__ SplitSteps(const AttentionCall& call, const SplitKeys& split)
      : units_(units_in_page<Element>(call.layer)), blocks_(split.blocks) {
    const int key = split.first_key + threadIdx.x % (kKvSplitBlocks * kBlockPages) * kPageTokens;
    page_of_lane_ = HeadPages<Element>(call, split.first_page, split.kv_head, split.last_position).locate(key);
    turn_to(warp_);
  }

  __device__ static int key_step(int chunk) { return chunk / kUnitChunks<Element>; }
  __device__ static int value_step(int block, int own_chunk) {
    return kKeySteps + block * kOwnUnits + own_chunk / kUnitChunks<Element>;
  }

  __device__ bool has_keys() const { return blocks_.contains(warp_); }

  /// This and the prefetches are for the block that the warp scores, and come before the first reach().
  __device__ const uint4* factors(int page) const { return factors_in_page(pages_[page], units_); }

  __device__ void prefetch_block() const {
    const int lines = 2 * units_ * kWarp / kLineUnits + kIsFp8<Element>;
#pragma unroll
    for (const uint4* page : pages_) {
      for (int line = threadIdx.x % kWarp; line < lines; line += kWarp) prefetch_to_l2(page + line * kLineUnits);
    }
  }

  __device__ void prefetch_first_steps() const {
    if (threadIdx.x % kKeyRunLanes<Element> != 0) return;
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      prefetch_run_to_l2(source(0, page), min(kDepth, units_) * kKeyRunLanes<Element> * sizeof(uint4));
      if (kIsFp8<Element>) prefetch_to_l2(factors(page));
    }
  }

  __device__ void reach(int step) {
    __syncwarp();
#pragma unroll
    for (int ahead = step == 0 ? 0 : kDepth - 1; ahead < kDepth; ++ahead) start_copy(step + ahead);
    wait_for_copies<kDepth - 1>();
    __syncwarp();
  }

  /// Chunks past the head's own are zero.
  __device__ uint4 read(int step, int page) const { return read_units<Element>(target(step, page)); }

 private:
  static constexpr int kKeySteps = kChunks / kUnitChunks<Element>;
  static constexpr int kOwnUnits = ceil_div(kOwnChunks<kChunks>, kUnitChunks<Element>);
  static constexpr int kSteps = kKeySteps + kKvSplitBlocks * kOwnUnits;
  static constexpr int kLineUnits = 8;

  __device__ int block_of(int step) const { return step < kKeySteps ? warp_ : (step - kKeySteps) / kOwnUnits; }

  /// Among a lane's units of a page's keys, or of its values.
  __device__ int index_of(int step) const {
    return step < kKeySteps ? step
                            : warp_ * kOwnChunks<kChunks> / kUnitChunks<Element> + (step - kKeySteps) % kOwnUnits;
  }

  __device__ const uint4* source(int step, int page) const {
    return pages_[page] + (step < kKeySteps ? key_unit<Element>(step, units_) : value_unit(index_of(step), units_));
  }

  __device__ static uint4& target(int step, int page) {
    extern __shared__ uint4 shared_units[];
    return (*reinterpret_cast<Ring*>(shared_units))[step % kDepth][page][threadIdx.x];
  }

  __device__ void turn_to(int block) {
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      pages_[page] = reinterpret_cast<const uint4*>(
          __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(page_of_lane_), block * kBlockPages + page));
    }
  }

  __device__ void start_copy(int step) {
    if (step < kSteps && step >= kKeySteps && (step - kKeySteps) % kOwnUnits == 0) turn_to(block_of(step));
    if (step < kSteps && blocks_.contains(block_of(step))) {
#pragma unroll
      for (int page = 0; page < kBlockPages; ++page) {
        copy_unit_or_zeros(first_target_ + (step % kDepth * kBlockPages + page) * sizeof(Ring) / (kDepth * kBlockPages),
                           source(step, page), index_of(step) < units_, policy_);
      }
    }
    close_copy_group();
  }

  int warp_ = uniform_warp();
  int units_;
  Range blocks_;
  const uint4* page_of_lane_;        ///< Lane l has the split's page l % 16.
  const uint4* pages_[kBlockPages];  ///< Of the block that is being copied.
  uint64_t policy_ = read_once_policy();
  uint32_t first_target_ = as_varying(shared_address(&target(0, 0)));
};

/// Operands B from a 16-bit cache. Chunks of values count from the warp's first.
template <int kHeadChunks>
class FullChunks {
 public:
  static constexpr int kChunks = kHeadChunks;
  using Element = uint16_t;
  using Steps = SplitSteps<Element, kChunks>;

  __device__ FullChunks(const AttentionCall& call, const SplitKeys& split)
      : steps_(call, split), last_key_(split.last_position - split.first_key) {}

  __device__ bool has_keys() const { return steps_.has_keys(); }
  __device__ void share_factors() const {}
  __device__ void reach_keys(int chunk) { steps_.reach(Steps::key_step(chunk)); }
  __device__ void reach_values(int block, int chunk) { steps_.reach(Steps::value_step(block, chunk)); }
  __device__ uint4 key_chunk(int page, int chunk) const { return steps_.read(Steps::key_step(chunk), page); }

  __device__ uint4 value_chunk(int block, int page, int chunk) const {
    return masked(steps_.read(Steps::value_step(block, chunk), page),
                  value_mask(block * kBlockTokens + page * kPageTokens, last_key_));
  }

 private:
  Steps steps_;
  int last_key_;  ///< Counted from the split's first.
};

/// Likewise from an 8-bit cache, where a step brings two chunks.
template <DType kType, int kHeadChunks>
class Fp8Chunks {
 public:
  static constexpr int kChunks = kHeadChunks;
  using Element = uint8_t;
  using Steps = SplitSteps<Element, kChunks>;

  __device__ Fp8Chunks(const AttentionCall& call, const SplitKeys& split)
      : steps_(call, split), last_key_(split.last_position - split.first_key) {
    if (!has_keys()) return;
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) factors_[page].load(steps_.factors(page));
  }

  __device__ bool has_keys() const { return steps_.has_keys(); }

  /// Gives all warps the factors of this one's block. Between two barriers, and before value_chunk().
  __device__ void share_factors() const {
    if (threadIdx.x % kWarp >= 4) return;
    const int block = threadIdx.x / kWarp;
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      const uint2 mask = value_mask(block * kBlockTokens + page * kPageTokens, last_key_);
      value_factors(block, page) = factors_[page].masked(mask).of_values;
    }
  }

  __device__ void reach_keys(int chunk) {
    if (chunk % 2 == 0) reach(Steps::key_step(chunk));
  }

  __device__ void reach_values(int block, int chunk) {
    if (chunk % 2 == 0) reach(Steps::value_step(block, chunk));
  }

  __device__ uint4 key_chunk(int page, int chunk) const { return factors_[page].key_chunk(codes_[page], chunk); }

  __device__ uint4 value_chunk(int block, int page, int chunk) const {
    const PageFactors<kType> shared{.of_values = value_factors(block, page)};
    return shared.value_chunk(codes_[page], threadIdx.x / kWarp * kOwnChunks<kChunks> + chunk);
  }

 private:
  __device__ static uint2& value_factors(int block, int page) {
    __shared__ uint2 of_lanes[kKvSplitBlocks][kBlockPages][4];
    return of_lanes[block][page][threadIdx.x % 4];
  }

  __device__ void reach(int step) {
    steps_.reach(step);
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) codes_[page] = steps_.read(step, page);
  }

  Steps steps_;
  int last_key_;
  PageFactors<kType> factors_[kBlockPages] = {};
  uint4 codes_[kBlockPages];
};

}  // namespace lockstep::cuda
