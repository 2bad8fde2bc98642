#pragma once

#include <type_traits>

#include "engine/inference/backend/footprint.h"
#include "kernels/cuda/attention/attention_pages.cuh"
#include "kernels/cuda/attention/attention_softmax.cuh"

/// A warp's attention of 16 queries to blocks of keys, on tensor cores. A lane works on queries lane / 4 and
/// lane / 4 + 8, called halves 0 and 1.
///
/// Blocks and splits lie at fixed positions. A split's weighted values are one MMA chain from zero, which is rescaled
/// between blocks as Softmax says, and the splits are appended in order. Prefill and decode differ only in who does
/// what, and so give the same bits. For the same reason, decode can go on from a tile's result over some whole splits.
namespace lockstep::cuda {

using footprint::kKvSplitTokens;
inline constexpr int kBlockPages = 4;
inline constexpr int kBlockTokens = kBlockPages * kPageTokens;
inline constexpr int kKvSplitBlocks = kKvSplitTokens / kBlockTokens;
inline constexpr int kQueries = 16;

/// Rounded queries in shared memory. The padding puts the rows in different banks.
template <int kChunks, int kRows = kQueries>
struct alignas(16) QueryTile {
  uint16_t at[kRows][kChunks * kTile + 8];
};

/// The query heads that read a local KV head, cut into runs of `count`: the `index`-th of them.
__device__ inline Range heads_of(const Attention& layer, int kv_head, int index, int count) {
  const int group = (layer.kv_heads.begin + kv_head) * layer.group_size - layer.query_heads.begin;
  const int first = max(group, 0) + index * count;
  return {first, min(first + count, min(group + layer.group_size, layer.query_heads.size()))};
}

/// In memory, a head's unfinished result is so many quads of sums, and then one that starts with its Softmax.
__device__ inline int result_quads(const Attention& layer) {
  return footprint::kv_split_result_floats(layer.head_size) / 4 - 1;
}

__device__ inline Softmax saved_softmax(const Attention& layer, const float* result) {
  const float2 saved = reinterpret_cast<const float2*>(result)[2 * result_quads(layer)];
  return {saved.x, saved.y};
}

/// That of a decode row, by its place among them, over its shared prefix.
__device__ inline float* prefix_result(const AttentionCall& call, int decode, int head) {
  return call.prefix_results + (decode * call.layer.query_heads.size() + head) * (4 * result_quads(call.layer) + 4);
}

/// Two MMAs: 16 keys of a block's scores, or a chunk of the weighted values.
template <DType kType>
__device__ void multiply_square(float* sums, const uint4& a, const uint4& b) {
  multiply_add<kType>(sums, a, b.x, b.y);
  multiply_add<kType>(sums + 4, a, b.z, b.w);
}

/// Within a split, a lane's Softmax has the weight of its own keys alone. This gives that of the whole split.
__device__ inline Softmax join_lanes(const Softmax& split) {
  return {split.shift, reduce_lanes<4>(split.weight, Sum{})};
}

/// A block's products of queries and keys, and then its weights: an MMA's sums for each eight keys in turn.
struct BlockScores {
  static constexpr int kOfHalf = 4 * kBlockPages;

  float at[2 * kOfHalf];

  __device__ float& of(int half, int index) { return at[index / 2 * 4 + 2 * half + index % 2]; }

  template <DType kType, int kChunks, int kRows, typename Pages>
  __device__ void multiply(const QueryTile<kChunks, kRows>& queries, Pages& pages) {
    const int lane = threadIdx.x % kWarp;
    *this = {};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      pages.reach_keys(chunk);
      const uint4 query = load_a(shared_address(&queries.at[lane % kRows][chunk * kTile + lane / kQueries * 8]));
#pragma unroll
      for (int page = 0; page < kBlockPages; ++page)
        multiply_square<kType>(at + 8 * page, query, pages.key_chunk(page, chunk));
    }
  }

  /// Hides the keys that the query at `position` does not see.
  __device__ void mask(int half, int first_key, int position, const Attention& layer) {
    const int own_key = first_key + threadIdx.x % 4 * 2;
    const Range visible{layer.first_visible(position) - own_key, position + 1 - own_key};
#pragma unroll
    for (int i = 0; i < kOfHalf; ++i) of(half, i) = visible.contains(i / 2 * 8 + i % 2) ? of(half, i) : -INFINITY;
  }

  /// The greatest score of the lane's own keys. A layer's scale is positive.
  __device__ float lane_maximum(int half, const Attention& layer) {
    float greatest[2] = {of(half, 0), of(half, 1)};
#pragma unroll
    for (int i = 2; i < kOfHalf; ++i) greatest[i % 2] = fmaxf(greatest[i % 2], of(half, i));
    return fmaxf(greatest[0], greatest[1]) * score_factor(layer);
  }

  __device__ float maximum(int half, const Attention& layer) {
    return reduce_lanes<4>(lane_maximum(half, layer), Maximum{});
  }

  /// Returns the sum of the lane's weights.
  __device__ float exponentiate(int half, float shift, const Attention& layer) {
    const float offset = shift == -INFINITY ? 0 : -shift;
    float weight = 0;
#pragma unroll
    for (int i = 0; i < kOfHalf; ++i) {
      of(half, i) = power_of_two(fmaf(of(half, i), score_factor(layer), offset));
      weight = i == 0 ? of(half, i) : weight + of(half, i);
    }
    return weight;
  }

  /// The weights of a page's keys, as an operand A.
  template <DType kType>
  __device__ uint4 rounded(int page) const {
    const float* own = at + 8 * page;
    return {narrow_pair(own[0], own[1], kType), narrow_pair(own[2], own[3], kType), narrow_pair(own[4], own[5], kType),
            narrow_pair(own[6], own[7], kType)};
  }
};

/// A lane's part of the weighted values: at[4i + 2 half + j] is dimension 8i + 2 (lane % 4) + j.
template <int kChunks>
struct WeightedSums {
  float at[8 * kChunks] = {};

  __device__ void rescale(const float (&factors)[2]) {
    if (__all_sync(kAllLanes, factors[0] == 1 && factors[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < 8 * kChunks; ++i) at[i] *= factors[i % 4 / 2];
  }

  /// The arithmetic of Blend, without its first product where that changes nothing.
  __device__ void append(const Blend (&blends)[2], const WeightedSums& later) {
    rescale({blends[0].earlier, blends[1].earlier});
#pragma unroll
    for (int i = 0; i < 8 * kChunks; ++i) at[i] = fmaf(later.at[i], blends[i % 4 / 2].later, at[i]);
  }

  /// The results at[2 pair] and the next.
  template <DType kType>
  __device__ uint32_t finish(int pair, const Softmax (&softmax)[2]) const {
    return narrow_pair(softmax[pair % 2].finish(at[2 * pair]), softmax[pair % 2].finish(at[2 * pair + 1]), kType);
  }

  /// Leaves one half unfinished in memory, as the dimensions of a `result` from `first_dimension` on.
  __device__ void save(const Attention& layer, float* result, int half, int first_dimension, Softmax softmax) const {
    const int end = 4 * result_quads(layer);
    const int own_dimension = first_dimension + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * kChunks; ++i) {
      const float* own = at + 4 * i + 2 * half;
      if (own_dimension + 8 * i < end) *reinterpret_cast<float2*>(result + own_dimension + 8 * i) = {own[0], own[1]};
    }
    if (own_dimension == 0) *reinterpret_cast<float2*>(result + end) = {softmax.shift, softmax.weight};
  }

  __device__ void load(const Attention& layer, const float* result, int half, int first_dimension) {
#pragma unroll
    for (int i = 0; i < 4 * kChunks; ++i) {
      const int dimension = first_dimension + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (dimension < 4 * result_quads(layer)) at[i / 2 * 4 + 2 * half + i % 2] = result[dimension];
    }
  }

  /// For a warp's queries of a shared prefix's tile, from its `first_query` on.
  __device__ void save_prefix(const AttentionCall& call, const PrefillTile& tile, int first_query, int head,
                              const Softmax (&softmax)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first_query + threadIdx.x % kWarp / 4 + 8 * half;
      if (query >= tile.rows) continue;
      save(call.layer, prefix_result(call, tile.first_row + query, head), half, blockIdx.z * kChunks * kTile,
           softmax[half]);
    }
  }

  /// Finishes and stores one half, as a head's dimensions from `first_dimension` on.
  template <DType kType>
  __device__ void store(const AttentionCall& call, int half, int row, int head, int first_dimension,
                        const Softmax (&softmax)[2]) const {
    uint16_t* results = row_of<uint16_t>(call.out, row) + head * call.layer.head_size;
#pragma unroll
    for (int i = 0; i < 2 * kChunks; ++i) {
      const int dimension = first_dimension + 8 * i + threadIdx.x % 4 * 2;
      const uint32_t pair = finish<kType>(2 * i + half, softmax);
      if (dimension < call.layer.head_size) *reinterpret_cast<uint32_t*>(results + dimension) = pair;
    }
  }
};

/// Calls `launch` with the number type and the count of chunks that a call's kernel is compiled for, as constants.
template <typename Launch>
void dispatch_attention(const AttentionCall& call, Launch launch) {
  const auto with_type = [&](auto type) {
    if (call.layer.head_size <= 64) {
      launch(type, std::integral_constant<int, 4>{});
    } else if (call.layer.head_size <= 128) {
      launch(type, std::integral_constant<int, 8>{});
    } else if (call.layer.head_size <= kMaxNarrowHeadSize) {
      launch(type, std::integral_constant<int, kMaxNarrowHeadSize / kTile>{});
    } else {
      launch(type, std::integral_constant<int, kMaxHeadSize / kTile>{});
    }
  };
  if (call.out.type == DType::BFloat16) {
    with_type(std::integral_constant<DType, DType::BFloat16>{});
  } else {
    with_type(std::integral_constant<DType, DType::Float16>{});
  }
}

}  // namespace lockstep::cuda
