#pragma once

#include "kernels/cuda/attention/attention_fetch.cuh"

/// How four warps take one token's query heads through a split. Each scores one block, and then weighs a quarter of the
/// dimensions of all the values, so that every sum is one chain, as in prefill.
namespace lockstep::cuda {

/// The query heads of one half.
inline constexpr int kHalfHeads = kQueries / 2;

/// A lane's part of the result of a run of keys.
template <int kChunks>
struct RunResult {
  Softmax softmax[2];
  WeightedSums<kOwnChunks<kChunks>> sums;

  __device__ void append(const RunResult& later) {
    sums.append({softmax[0].append(later.softmax[0]), softmax[1].append(later.softmax[1])}, later.sums);
  }
};

/// What the warps tell each other of their blocks. A Quad has an element for each.
template <int kHalves>
struct BlockExchange {
  Quad maxima[kHalves * kHalfHeads];
  Quad lane_weights[kHalves][kWarp];
  uint4 weights[kKvSplitBlocks][kBlockPages][kWarp];
};

/// `Chunks` is FullChunks or Fp8Chunks. Only the first kHalves halves have queries.
template <DType kType, typename Chunks, int kHalves>
class SplitAttention {
 public:
  static constexpr int kChunks = Chunks::kChunks;
  using Queries = QueryTile<kChunks, kHalves * kHalfHeads>;

  __device__ SplitAttention(const AttentionCall& call, const SplitKeys& split, BlockExchange<kHalves>& exchange)
      : layer_(call.layer), split_(split), exchange_(exchange), chunks_(call, split) {}

  __device__ RunResult<kChunks> run(const Queries& queries) {
    score(queries);
    __syncthreads();
    compute_weights();
    __syncthreads();
    add_weights();
    weigh_values();
    return result_;
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int own_block() { return threadIdx.x / kWarp; }

  __device__ void score(const Queries& queries) {
    if (chunks_.has_keys()) {
      scores_.multiply<kType>(queries, chunks_);
    } else {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) chunks_.reach_keys(chunk);
    }
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      float maximum = -INFINITY;
      if (chunks_.has_keys()) {
        scores_.mask(half, split_.first_key + own_block() * kBlockTokens, split_.last_position, layer_);
        maximum = scores_.maximum(half, layer_);
      }
      if (lane() % 4 == 0) exchange_.maxima[lane() / 4 + kHalfHeads * half].at[own_block()] = maximum;
    }
  }

  /// A block's shift depends on the blocks before it, so every warp goes through all their maxima.
  __device__ void compute_weights() {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const Quad maxima = exchange_.maxima[lane() / 4 + kHalfHeads * half];
      float shift = 0;
#pragma unroll
      for (int block = 0; block < kKvSplitBlocks; ++block) {
        factors_[block][half] = result_.softmax[half].make_room(maxima.at[block]);
        if (block == own_block()) shift = result_.softmax[half].shift;
      }
      exchange_.lane_weights[half][lane()].at[own_block()] =
          chunks_.has_keys() ? scores_.exponentiate(half, shift, layer_) : 0;
    }
    if (!chunks_.has_keys()) return;
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page)
      exchange_.weights[own_block()][page][lane()] = scores_.rounded<kType>(page);
    chunks_.share_factors();
  }

  __device__ void add_weights() {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      Softmax& softmax = result_.softmax[half];
      const Quad weights = exchange_.lane_weights[half][lane()];
#pragma unroll
      for (int block = 0; block < kKvSplitBlocks; ++block) softmax.add(factors_[block][half], weights.at[block]);
      softmax = join_lanes(softmax);
    }
  }

  __device__ void weigh_values() {
#pragma unroll
    for (int block = 0; block < kKvSplitBlocks; ++block) {
      if (block == split_.blocks.end) break;
      if (block > 0) result_.sums.rescale(factors_[block]);
#pragma unroll
      for (int chunk = 0; chunk < kOwnChunks<kChunks>; ++chunk) {
        chunks_.reach_values(block, chunk);
        if (block < split_.blocks.begin) continue;
#pragma unroll
        for (int page = 0; page < kBlockPages; ++page) {
          multiply_square<kType>(result_.sums.at + 8 * chunk, exchange_.weights[block][page][lane()],
                                 chunks_.value_chunk(block, page, chunk));
        }
      }
    }
  }

  const Attention& layer_;
  SplitKeys split_;
  BlockExchange<kHalves>& exchange_;
  Chunks chunks_;
  BlockScores scores_;
  float factors_[kKvSplitBlocks][2] = {{1, 1}, {1, 1}, {1, 1}, {1, 1}};  ///< For the sums before each block.
  RunResult<kChunks> result_;
};

}  // namespace lockstep::cuda
