#pragma once

#include <type_traits>

#include "engine/backend/footprint.h"
#include "kernels/cuda/attention_cache.cuh"
#include "kernels/cuda/tensor_core.cuh"

/// A warp's attention of 16 queries to one block of keys, on tensor cores.
///
/// Blocks and spans lie at fixed positions. Each block is computed from zero, a span's blocks are appended in order,
/// and so are the spans. Prefill and decode differ only in who does which, and so give the same bits.
namespace lockstep::cuda {

using footprint::kSpanTokens;
inline constexpr int kBlockPages = 4;
inline constexpr int kBlockTokens = kBlockPages * kPageTokens;
inline constexpr int kSpanBlocks = kSpanTokens / kBlockTokens;
inline constexpr int kQueries = 16;

/// Rounded queries in shared memory. The padding puts the rows in different banks.
template <int kChunks>
struct alignas(16) QueryTile {
  uint16_t at[kQueries][kChunks * kTile + 8];
};

/// This lane's first unit in the page that holds `key`. Pages past `last_position` do not exist; the last one stands in
/// for them, and is masked.
__device__ inline const uint4* lane_in_page(const AttentionCall& call, int first_page, int kv_head, int key,
                                            int last_position) {
  const int page = call.step.pages[first_page + min(key, last_position) / kPageTokens];
  return reinterpret_cast<const uint4*>(keys_in_page<uint16_t>(call.layer, page, kv_head)) + threadIdx.x % kWarp;
}

/// A block of keys and values, read straight from the cache.
struct BlockPages {
  const uint4* keys[kBlockPages];
  int chunks;

  __device__ BlockPages(const AttentionCall& call, int first_page, int kv_head, int first_key, int last_position)
      : chunks(padded_head(call.layer) / kTile) {
#pragma unroll
    for (int i = 0; i < kBlockPages; ++i)
      keys[i] = lane_in_page(call, first_page, kv_head, first_key + i * kPageTokens, last_position);
  }

  __device__ uint4 key_chunk(int page, int chunk) const { return chunk < chunks ? keys[page][chunk * kWarp] : uint4{}; }
  __device__ uint4 value_chunk(int page, int chunk) const {
    return chunk < chunks ? keys[page][(chunks + chunk) * kWarp] : uint4{};
  }
};

/// A lane works on queries lane / 4 and lane / 4 + 8, called halves 0 and 1.
template <DType kType, int kChunks>
struct BlockAttention {
  Softmax softmax[2];
  uint4 weights[kBlockPages];
  uint2 value_masks[kBlockPages];

  /// Comes first. `positions` are those of the lane's two queries; `last_position` is the greatest in the warp.
  template <typename Pages>
  __device__ void score(const QueryTile<kChunks>& queries, const Pages& pages, int first_key, const int (&positions)[2],
                        int last_position, const Attention& layer) {
    const int lane = threadIdx.x % kWarp;
    float scores[2 * kBlockPages][4] = {};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const uint4 query = load_a(shared_address(&queries.at[lane % kQueries][chunk * kTile + lane / kQueries * 8]));
#pragma unroll
      for (int page = 0; page < kBlockPages; ++page) {
        const uint4 key = pages.key_chunk(page, chunk);
        multiply_add<kType>(scores[2 * page], query, key.x, key.y);
        multiply_add<kType>(scores[2 * page + 1], query, key.z, key.w);
      }
    }

    const int own_key = first_key + lane % 4 * 2;
    exponentiate<0>(scores, Range{layer.first_visible(positions[0]) - own_key, positions[0] + 1 - own_key},
                    score_factor(layer));
    exponentiate<1>(scores, Range{layer.first_visible(positions[1]) - own_key, positions[1] + 1 - own_key},
                    score_factor(layer));
    const auto mask = [&](int key) { return key < last_position ? ~0U : key == last_position ? 0xFFFFU : 0U; };
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      const float(&low)[4] = scores[2 * page];
      const float(&high)[4] = scores[2 * page + 1];
      weights[page] = {narrow_pair(low[0], low[1], kType), narrow_pair(low[2], low[3], kType),
                       narrow_pair(high[0], high[1], kType), narrow_pair(high[2], high[3], kType)};
      value_masks[page] = {mask(own_key + page * kPageTokens), mask(own_key + page * kPageTokens + 8)};
    }
  }

  /// The weighted values in 16 dimensions: sums[i][2 * half + j] is dimension 8i + 2 (lane % 4) + j of the chunk.
  /// Unwritten values are zeroed, since a weight of zero would not silence a NaN.
  template <typename Pages>
  __device__ void weigh_values(const Pages& pages, int chunk, float (&sums)[2][4]) const {
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      const uint4 value = pages.value_chunk(page, chunk);
      const uint2 mask = value_masks[page];
      multiply_add<kType>(sums[0], weights[page], value.x & mask.x, value.y & mask.y);
      multiply_add<kType>(sums[1], weights[page], value.z & mask.x, value.w & mask.y);
    }
  }

 private:
  /// `visible` counts from the lane's first key.
  template <int kHalf>
  __device__ void exponentiate(float (&scores)[2 * kBlockPages][4], Range visible, float factor) {
    float maximum = -INFINITY;
#pragma unroll
    for (int i = 0; i < 4 * kBlockPages; ++i) {
      float& score = scores[i / 2][2 * kHalf + i % 2];
      score = visible.contains(i / 2 * 8 + i % 2) ? score * factor : -INFINITY;
      maximum = fmaxf(maximum, score);
    }
    maximum = reduce_lanes<4>(maximum, Maximum{});
    const float shift = maximum == -INFINITY ? 0 : maximum;
    float weight = 0;
#pragma unroll
    for (int i = 0; i < 4 * kBlockPages; ++i) {
      float& score = scores[i / 2][2 * kHalf + i % 2];
      score = power_of_two(score - shift);
      weight += score;
    }
    softmax[kHalf] = {maximum, reduce_lanes<4>(weight, Sum{})};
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
