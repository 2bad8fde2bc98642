#pragma once

#include <type_traits>

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/primitives/device_math.cuh"

/// The KV cache, and how tokens get into it.
///
/// A page is [KV head][keys, values][16 tokens × padded head size]. In float32 that block is row-major. In 16 bits it
/// is made of 8 × 8 matrices, which WGMMA reads as they are, and of which lane l holds word l for an MMA
/// (tensor_core.cuh). A row of one is a unit of 16 bytes, and runs along the index that is summed over:
/// - keys are [token / 8][dimension / 8][token % 8][dimension % 8];
/// - values are [dimension / 8][token / 8][dimension % 8][token % 8].
///
/// A chunk is 16 dimensions, or four matrices. attention_fp8.cuh has the 8-bit form.
namespace lockstep::cuda {

__device__ inline int padded_head(const Attention& layer) { return round_up(layer.head_size, kTile); }

template <typename Element>
inline constexpr bool kIsFp8 = std::is_same_v<Element, uint8_t>;

template <typename Element>
__device__ int cached_head(const Attention& layer) {
  return cached_head_size(layer.head_size, kIsFp8<Element>);
}

/// What one key or value takes of a page, its scale included.
template <typename Element>
__host__ __device__ constexpr int cached_elements(int head_size) {
  return cached_head_size(head_size, kIsFp8<Element>) + (kIsFp8<Element> ? kCacheScaleBytes : 0);
}

/// What one KV head takes of a page.
template <typename Element>
__device__ int elements_of_head(const Attention& layer) {
  return 2 * kPageTokens * cached_elements<Element>(layer.head_size);
}

/// The keys of a local KV head in a page. Its values follow, after kPageTokens * cached_head() elements.
template <typename Element>
__device__ Element* keys_in_page(const Attention& layer, int page, int kv_head) {
  return static_cast<Element*>(layer.cache) +
         (int64_t{page} * layer.kv_heads.size() + kv_head) * elements_of_head<Element>(layer);
}

__device__ inline int page_of(const AttentionCall& call, const RowInfo& info) {
  return call.step.pages[info.first_page + info.position / kPageTokens];
}

/// The place of an element among a page's 16-bit keys or values, which have so many `depths` to sum over.
__device__ inline int matrix_index(unsigned column, unsigned depth, unsigned depths) {
  return column / 8 * 8 * depths + depth / 8 * 64 + column % 8 * 8 + depth % 8;
}

/// One element of a query or key, rotated to its position; 0 beyond the head's size. `head` counts the heads in a row
/// of `qkv`. It has no branch, so that the loads of several calls are under way at once.
__device__ inline float rotated(const AttentionCall& call, int row, int position, int head, int dimension,
                                bool may_rotate = true) {
  const Attention& layer = call.layer;
  const float* x = row_of<float>(call.qkv, row) + head * layer.head_size;
  const bool rotates = may_rotate && dimension < layer.rope.columns;
  const int pairs = layer.rope.columns / 2;
  const int distance = layer.interleaved ? 1 : pairs;
  const bool low = layer.interleaved ? dimension % 2 == 0 : dimension < pairs;
  const int pair = layer.interleaved ? dimension / 2 : low ? dimension : dimension - pairs;
  const float* angle = rotates ? row_of<float>(layer.rope, position) + pair : x;
  const float own = x[min(dimension, layer.head_size - 1)];
  const float partner = x[!rotates ? 0 : low ? dimension + distance : dimension - distance];
  const float result = own * angle[0] + (low ? -partner : partner) * angle[pairs];
  return rotates ? result : dimension < layer.head_size ? own : 0;
}

/// Whether rotated_quads() can do the work of rotated(), which takes many more instructions.
__device__ inline bool rotates_by_quads(const Attention& layer) {
  return layer.head_size % kTile == 0 && layer.rope.columns == layer.head_size && !layer.interleaved;
}

/// Four dimensions of a head's first half, and those that they are rotated with.
struct QuadPair {
  Quad low;
  Quad high;
};

/// The arithmetic of rotated(), for the dimensions from 4 × `quad` on. It has no branch either.
__device__ inline QuadPair rotated_quads(const AttentionCall& call, int row, int position, int head, int quad,
                                         bool rotates = true) {
  const int half = call.layer.head_size / 8;
  const Quad* x = row_of<Quad, float>(call.qkv, row) + 2 * head * half + quad;
  const Quad* angles = row_of<Quad, float>(call.layer.rope, position) + quad;
  const Quad low = x[0], high = x[half], cosine = angles[0], sine = angles[half];
  QuadPair pair;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    pair.low.at[i] = rotates ? low.at[i] * cosine.at[i] + -high.at[i] * sine.at[i] : low.at[i];
    pair.high.at[i] = rotates ? high.at[i] * cosine.at[i] + low.at[i] * sine.at[i] : high.at[i];
  }
  return pair;
}

/// A warp rotates a row's key for one local KV head, and puts it and the value among the `keys` of a page, or of its
/// likeness in shared memory. Elements are of kType.
template <DType kType, typename Element>
__device__ void store_token(const AttentionCall& call, int row, int position, int kv_head, Element* keys) {
  const Attention& layer = call.layer;
  const int padded = padded_head(layer);
  const int token = position % kPageTokens;
  const int key_head = layer.query_heads.size() + kv_head;
  const int value_head = key_head + layer.kv_heads.size();
  const auto place = [&](bool of_value, unsigned dimension) {
    Element* start = keys + (of_value ? kPageTokens * padded : 0);
    if constexpr (kType == DType::Float32) return start + token * padded + dimension;
    return start + (of_value ? matrix_index(dimension, token, kPageTokens) : matrix_index(token, dimension, padded));
  };
  const auto rounded = [](float value) {
    if constexpr (kType == DType::Float32) {
      return value;
    } else {
      return narrow(value, kType);
    }
  };

  if (kType != DType::Float32 && rotates_by_quads(layer)) {
    for (unsigned index = threadIdx.x % kWarp; index < padded / 4; index += kWarp) {
      const bool of_value = index % 2 == 1;
      const int quad = index / 2;
      const QuadPair pair = rotated_quads(call, row, position, of_value ? value_head : key_head, quad, !of_value);
      Element* low = place(of_value, 4 * quad);
      Element* high = place(of_value, 4 * quad + padded / 2);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int offset = of_value ? matrix_index(i, 0, kPageTokens) : matrix_index(0, i, padded);
        low[offset] = rounded(pair.low.at[i]);
        high[offset] = rounded(pair.high.at[i]);
      }
    }
    return;
  }
  constexpr int kAtOnce = 4;
  const float* values = row_of<float>(call.qkv, row) + value_head * layer.head_size;
  for (int first = threadIdx.x % kWarp; first < padded; first += kAtOnce * kWarp) {
    float2 entries[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int dimension = first + i * kWarp;
      const float value = values[min(dimension, layer.head_size - 1)];
      entries[i] = {rotated(call, row, position, key_head, dimension), dimension < layer.head_size ? value : 0};
    }
#pragma unroll
    for (int i = 0; i < kAtOnce && first + i * kWarp < padded; ++i) {
      *place(false, first + i * kWarp) = rounded(entries[i].x);
      *place(true, first + i * kWarp) = rounded(entries[i].y);
    }
  }
}

}  // namespace lockstep::cuda
