#pragma once

#include "engine/inference/backend/fp8_cache.h"
#include "kernels/cuda/attention/attention_cache.cuh"

/// The 8-bit KV cache, whose Element is uint8_t. Its codes are expanded, exactly, into what a full cache would hold, so
/// attention has the same arithmetic for both. No FP8 instruction is needed.
///
/// A head's keys and values in a page are followed by their 16 + 16 factors. For float32 all are in plain order. For 16
/// bits, a lane's 16 bytes are its elements of the operands B (tensor_core.cuh) of two chunks, and the factors that it
/// needs are neighbours.
namespace lockstep::cuda {

/// A code's bits are moved into the places of a wider number's, which makes it too small by the difference of their
/// exponents' biases. A factor is the scale times that difference. It is a float16 for float16, and else a bfloat16.
template <DType kType>
__device__ uint16_t factor_of(float scale) {
  return kType == DType::Float16 ? narrow(scale * 0x1p8F, kType) : narrow(scale * 0x1p120F, DType::BFloat16);
}

/// The place in a chunk of the operands' element at `column` (of 16) and `depth`, the index that is summed over.
__device__ inline int operand_index(unsigned column, unsigned depth) {
  return (column % 8 * 4 + depth % 8 / 2) * 8 + column / 8 * 4 + depth / 8 * 2 + depth % 2;
}

/// From the start of a page's keys, or of its values.
template <DType kType>
__device__ int code_index(bool of_value, unsigned token, unsigned dimension, int padded) {
  if constexpr (kType == DType::Float32) return token * padded + dimension;
  const unsigned index = of_value ? operand_index(dimension % kTile, token) : operand_index(token, dimension % kTile);
  return (dimension / (2 * kTile) * kWarp + index / 8) * sizeof(uint4) + dimension / kTile % 2 * 8 + index % 8;
}

template <DType kType>
__device__ int factor_index(bool of_value, unsigned token) {
  if constexpr (kType == DType::Float32) return of_value * kPageTokens + token;
  return of_value ? kPageTokens + token % 8 / 2 * 4 + token / 8 * 2 + token % 2 : token % 8 * 2 + token / 8;
}

/// The store_token() of this cache. Half of the warp takes the key, and half the value.
template <DType kType>
__device__ void store_token(const AttentionCall& call, int row, int position, int kv_head, uint8_t* keys) {
  constexpr int kLanes = kWarp / 2;
  constexpr int kRounds = kMaxHeadSize / (8 * kLanes);
  const Attention& layer = call.layer;
  const int padded = cached_head<uint8_t>(layer);
  const int token = position % kPageTokens;
  const bool of_value = threadIdx.x % kWarp >= kLanes;
  const int head = layer.query_heads.size() + kv_head + (of_value ? layer.kv_heads.size() : 0);
  const auto own_quad = [](int round) { return round * kLanes + static_cast<int>(threadIdx.x % kLanes); };

  QuadPair pairs[kRounds];
  int largest = 0;
#pragma unroll
  for (int round = 0; round < kRounds && own_quad(round) < padded / 8; ++round) {
    QuadPair& pair = pairs[round];
    if (padded == layer.head_size && rotates_by_quads(layer)) {
      pair = rotated_quads(call, row, position, head, own_quad(round), !of_value);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pair.low.at[i] = rotated(call, row, position, head, 4 * own_quad(round) + i, !of_value);
        pair.high.at[i] = rotated(call, row, position, head, 4 * own_quad(round) + i + padded / 2, !of_value);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      largest = max(largest, max(magnitude_bits(pair.low.at[i]), magnitude_bits(pair.high.at[i])));
  }

  const float scale = fp8_cache_scale(reduce_lanes<kLanes>(largest, Maximum{}));
  uint16_t* factors = reinterpret_cast<uint16_t*>(keys + 2 * kPageTokens * padded);
  if (threadIdx.x % kLanes == 0) factors[factor_index<kType>(of_value, token)] = factor_of<kType>(scale);
  const float inverse = __frcp_rn(scale);
  uint8_t* codes = keys + (of_value ? kPageTokens * padded : 0);
#pragma unroll
  for (int round = 0; round < kRounds && own_quad(round) < padded / 8; ++round) {
    uint8_t* low = codes + code_index<kType>(of_value, token, 4 * own_quad(round), padded);
    uint8_t* high = codes + code_index<kType>(of_value, token, 4 * own_quad(round) + padded / 2, padded);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int offset = code_index<kType>(of_value, 0, i, padded);
      low[offset] = round_to_e4m3(pairs[round].low.at[i] * inverse);
      high[offset] = round_to_e4m3(pairs[round].high.at[i] * inverse);
    }
  }
}

__device__ inline float expand_code(int8_t code, float factor) {
  return __int_as_float(code << 20 & 0x87F00000) * factor;
}

/// Two codes of a word, the first or second `half` of it, times a pair of factors.
template <DType kType>
__device__ uint32_t expand_pair(uint32_t word, int half, uint32_t factors) {
  // Each code's sign fills the byte above it.
  const uint32_t extended = permute_bytes(word, 0, half == 0 ? 0x9180 : 0xB3A2);
  const uint32_t codes = kType == DType::BFloat16 ? extended << 4 & 0x87F087F0 : extended << 7 & 0xBF80BF80;
  // Ampere has no multiplication in bfloat16, and adding -0 changes nothing.
  return fma_pair<kType>(codes, factors, 0x80008000);
}

/// Where a head's factors lie in a page, given its count of units of keys for each lane.
__device__ inline const uint4* factors_in_page(const uint4* keys, int units) { return keys + 2 * units * kWarp; }

inline constexpr int kFactorUnits = 2 * kPageTokens * kCacheScaleBytes / sizeof(uint4);

/// Turns a lane's units of one page into operands B. A factor that is not yet written may give NaN, as a stale element
/// of a full cache may be, and is masked in the same way.
template <DType kType>
struct PageFactors {
  uint32_t of_keys;  ///< Of tokens lane / 4 and the same + 8.
  uint2 of_values;   ///< Of tokens 2 (lane % 4) and the next, and the same + 8.

  __device__ void load(const uint4* factors) {
    of_keys = __ldcg(reinterpret_cast<const uint32_t*>(factors) + threadIdx.x % kWarp / 4);
    of_values = __ldcg(reinterpret_cast<const uint2*>(factors + 2) + threadIdx.x % 4);
  }

  __device__ static PageFactors from_shared(const uint4* factors) {
    return {reinterpret_cast<const uint32_t*>(factors)[threadIdx.x % kWarp / 4],
            reinterpret_cast<const uint2*>(factors + 2)[threadIdx.x % 4]};
  }

  /// Takes a value_mask(). Every code expands to a finite number, so a factor of zero clears a value.
  __device__ PageFactors masked(uint2 mask) const { return {of_keys, {of_values.x & mask.x, of_values.y & mask.y}}; }

  /// `unit` is the one that holds the chunk.
  __device__ uint4 key_chunk(const uint4& unit, int chunk) const {
    const uint32_t first = __byte_perm(of_keys, 0, 0x1010);
    const uint32_t second = __byte_perm(of_keys, 0, 0x3232);
    return expand(unit, chunk, {first, first, second, second});
  }

  __device__ uint4 value_chunk(const uint4& unit, int chunk) const {
    return expand(unit, chunk, {of_values.x, of_values.y, of_values.x, of_values.y});
  }

 private:
  __device__ static uint4 expand(const uint4& unit, int chunk, const uint4& factors) {
    const uint2 words = chunk % 2 == 0 ? uint2{unit.x, unit.y} : uint2{unit.z, unit.w};
    return {expand_pair<kType>(words.x, 0, factors.x), expand_pair<kType>(words.x, 1, factors.y),
            expand_pair<kType>(words.y, 0, factors.z), expand_pair<kType>(words.y, 1, factors.w)};
  }
};

}  // namespace lockstep::cuda
