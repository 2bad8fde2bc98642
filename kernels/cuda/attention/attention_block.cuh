#pragma once

#include <type_traits>

#include "engine/inference/backend/footprint.h"
#include "kernels/cuda/attention/attention_fp8.cuh"
#include "kernels/cuda/primitives/tensor_core.cuh"

/// A warp's attention of 16 queries to one block of keys, on tensor cores.
///
/// Blocks and splits lie at fixed positions. Each block is computed from zero, a split's blocks are appended in order,
/// and so are the splits. Prefill and decode differ only in who does which, and so give the same bits.
namespace lockstep::cuda {

using footprint::kKvSplitTokens;
inline constexpr int kBlockPages = 4;
inline constexpr int kBlockTokens = kBlockPages * kPageTokens;
inline constexpr int kKvSplitBlocks = kKvSplitTokens / kBlockTokens;
inline constexpr int kQueries = 16;

/// Rounded queries in shared memory. The padding puts the rows in different banks.
template <int kChunks>
struct alignas(16) QueryTile {
  uint16_t at[kQueries][kChunks * kTile + 8];
};

/// This lane's first unit in the page that holds `key`. Pages past `last_position` do not exist; the last one stands in
/// for them, and is masked.
template <typename Element>
__device__ const uint4* lane_in_page(const AttentionCall& call, int first_page, int kv_head, int key,
                                     int last_position) {
  const int page = call.step.pages[first_page + min(key, last_position) / kPageTokens];
  return reinterpret_cast<const uint4*>(keys_in_page<Element>(call.layer, page, kv_head)) + threadIdx.x % kWarp;
}

/// The chunks that one unit holds a lane's part of.
template <typename Element>
inline constexpr int kUnitChunks = sizeof(uint16_t) / sizeof(Element);

/// A lane's units in a page's keys, and again in its values.
template <typename Element>
__device__ int units_in_page(const Attention& layer) {
  return ceil_div(layer.head_size, kUnitChunks<Element> * kTile);
}

/// Where a block of keys and values lies in the cache.
struct BlockPages {
  const uint4* keys[kBlockPages];
  int units;
};

template <typename Element>
__device__ BlockPages locate_block(const AttentionCall& call, int first_page, int kv_head, int first_key,
                                   int last_position) {
  BlockPages pages{.units = units_in_page<Element>(call.layer)};
#pragma unroll
  for (int i = 0; i < kBlockPages; ++i)
    pages.keys[i] = lane_in_page<Element>(call, first_page, kv_head, first_key + i * kPageTokens, last_position);
  return pages;
}

/// The query heads that read a local KV head, cut into runs of `count`: the `index`-th of them.
__device__ inline Range heads_of(const Attention& layer, int kv_head, int index, int count) {
  const int group = (layer.kv_heads.begin + kv_head) * layer.group_size - layer.query_heads.begin;
  const int first = max(group, 0) + index * count;
  return {first, min(first + count, min(group + layer.group_size, layer.query_heads.size()))};
}

/// For a lane's registers of a page's values. Unwritten ones are zeroed, since a weight of zero would not silence a
/// NaN.
__device__ inline uint2 value_mask(int first_key, int last_position) {
  const auto mask = [&](int key) { return key < last_position ? ~0U : key == last_position ? 0xFFFFU : 0U; };
  const int own_key = first_key + threadIdx.x % 4 * 2;
  return {mask(own_key), mask(own_key + 8)};
}

/// Finishes two neighbouring dimensions of a head.
template <DType kType>
__device__ void store_pair(const AttentionCall& call, int row, int head, int dimension, const Softmax& softmax,
                           const float* sums) {
  if (dimension >= call.layer.head_size) return;
  *reinterpret_cast<uint32_t*>(row_of<uint16_t>(call.out, row) + head * call.layer.head_size + dimension) =
      narrow_pair(softmax.finish(sums[0]), softmax.finish(sums[1]), kType);
}

/// A block's weights, as operands A. A lane works on queries lane / 4 and lane / 4 + 8, called halves 0 and 1.
template <DType kType>
struct BlockWeights {
  Softmax softmax[2];
  uint4 of_page[kBlockPages];

  /// `scores` are an MMA's sums for each eight keys in turn. Unless kMasked, every query sees every key.
  template <bool kMasked>
  __device__ void weigh(float (&scores)[8 * kBlockPages], int first_key, const int (&positions)[2],
                        const Attention& layer) {
    const int own_key = first_key + threadIdx.x % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Range visible{layer.first_visible(positions[half]) - own_key, positions[half] + 1 - own_key};
      softmax[half] = exponentiate<kMasked>(scores + 2 * half, visible, score_factor(layer));
    }
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      const float* own = scores + 8 * page;
      of_page[page] = {narrow_pair(own[0], own[1], kType), narrow_pair(own[2], own[3], kType),
                       narrow_pair(own[4], own[5], kType), narrow_pair(own[6], own[7], kType)};
    }
  }

 private:
  /// `visible` counts from the lane's first key.
  template <bool kMasked>
  __device__ static Softmax exponentiate(float* scores, Range visible, float factor) {
    float maximum = -INFINITY;
#pragma unroll
    for (int i = 0; i < 4 * kBlockPages; ++i) {
      float& score = scores[i / 2 * 4 + i % 2];
      score = !kMasked || visible.contains(i / 2 * 8 + i % 2) ? score * factor : -INFINITY;
      maximum = fmaxf(maximum, score);
    }
    maximum = reduce_lanes<4>(maximum, Maximum{});
    const float shift = maximum == -INFINITY ? 0 : maximum;
    float weight = 0;
#pragma unroll
    for (int i = 0; i < 4 * kBlockPages; ++i) {
      float& score = scores[i / 2 * 4 + i % 2];
      score = power_of_two(score - shift);
      weight += score;
    }
    return {maximum, reduce_lanes<4>(weight, Sum{})};
  }
};

template <DType kType, int kChunks>
struct BlockAttention : BlockWeights<kType> {
  uint2 value_masks[kBlockPages];

  /// Comes first. `positions` are those of the lane's two queries; `last_position` is the greatest in the warp.
  template <typename Pages>
  __device__ void score(const QueryTile<kChunks>& queries, Pages& pages, int first_key, const int (&positions)[2],
                        int last_position, const Attention& layer) {
    const int lane = threadIdx.x % kWarp;
    float scores[8 * kBlockPages] = {};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      pages.reach_keys(chunk);
      const uint4 query = load_a(shared_address(&queries.at[lane % kQueries][chunk * kTile + lane / kQueries * 8]));
#pragma unroll
      for (int page = 0; page < kBlockPages; ++page) {
        const uint4 key = pages.key_chunk(page, chunk);
        multiply_add<kType>(scores + 8 * page, query, key.x, key.y);
        multiply_add<kType>(scores + 8 * page + 4, query, key.z, key.w);
      }
    }
    this->template weigh<true>(scores, first_key, positions, layer);
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page)
      value_masks[page] = value_mask(first_key + page * kPageTokens, last_position);
  }

  /// The weighted values in 16 dimensions: sums[i][2 * half + j] is dimension 8i + 2 (lane % 4) + j of the chunk.
  template <typename Pages>
  __device__ void weigh_values(Pages& pages, int chunk, float (&sums)[2][4]) const {
    pages.reach_values(chunk);
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      const uint4 value = pages.value_chunk(page, chunk);
      const uint2 mask = value_masks[page];
      multiply_add<kType>(sums[0], this->of_page[page], value.x & mask.x, value.y & mask.y);
      multiply_add<kType>(sums[1], this->of_page[page], value.z & mask.x, value.w & mask.y);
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
