#pragma once

#include <cmath>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/device_math.cuh"

/// The KV cache, and the softmax arithmetic that all attention kernels share.
///
/// A page is [KV head][keys, values][16 tokens × padded head size]. In float32 that block is row-major. In 16 bits it
/// is cut into chunks of 16 dimensions, each stored as the lanes of a warp hold two B operands (tensor_core.cuh), so
/// that one 16-byte load a lane takes a chunk from memory straight into a product.
namespace lockstep::cuda {

__device__ inline int padded_head(const Attention& layer) { return round_up(layer.head_size, kTile); }

/// The keys of a local KV head in a page. Its values follow, after kPageTokens * padded_head() elements.
template <typename Element>
__device__ Element* keys_in_page(const Attention& layer, int page, int kv_head) {
  return static_cast<Element*>(layer.cache) +
         (int64_t{page} * layer.kv_heads.size() + kv_head) * 2 * kPageTokens * padded_head(layer);
}

/// The place in a chunk of the operands' element at `column` (of 16) and `depth`, the index that is summed over.
__device__ inline int operand_index(int column, int depth) {
  return (column % 8 * 4 + depth % 8 / 2) * 8 + column / 8 * 4 + depth / 8 * 2 + depth % 2;
}

/// One element of a query or key, turned to its position; 0 beyond the head's size. `head` counts the heads in a row of
/// `qkv`. It has no branch, so that the loads of several calls are under way at once.
__device__ inline float turned(const AttentionCall& call, int row, int position, int head, int dimension) {
  const Attention& layer = call.layer;
  const float* x = row_of<float>(call.qkv, row) + head * layer.head_size;
  const bool turns = dimension < layer.rotary.columns;
  const int pairs = layer.rotary.columns / 2;
  const int distance = layer.turns_neighbours ? 1 : pairs;
  const bool low = layer.turns_neighbours ? dimension % 2 == 0 : dimension < pairs;
  const int pair = layer.turns_neighbours ? dimension / 2 : low ? dimension : dimension - pairs;
  const float* angle = turns ? row_of<float>(layer.rotary, position) + pair : x;
  const float own = x[min(dimension, layer.head_size - 1)];
  const float partner = x[!turns ? 0 : low ? dimension + distance : dimension - distance];
  const float result = own * angle[0] + (low ? -partner : partner) * angle[pairs];
  return turns ? result : dimension < layer.head_size ? own : 0;
}

/// A warp calls visit(query, dimension, quad) for the turned dimensions of one head in consecutive rows. What lies
/// beyond the first `rows`, or the head's size, is zero.
template <int kRows, int kDimensions, typename Visit>
__device__ void for_each_turned_quad(const AttentionCall& call, int first_row, int first_position, int rows, int head,
                                     Visit visit) {
  constexpr int kQuads = kDimensions / 4;
  const Attention& layer = call.layer;
  const int pairs = layer.rotary.columns / 2;
  const bool usual = layer.head_size == kDimensions && 2 * pairs == kDimensions && !layer.turns_neighbours && rows > 0;
  if (!usual) {
#pragma unroll 2
    for (int index = threadIdx.x % kWarp; index < kRows * kQuads; index += kWarp) {
      const int query = index / kQuads;
      Quad quad{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (query < rows)
          quad.at[i] = turned(call, first_row + query, first_position + query, head, index % kQuads * 4 + i);
      }
      visit(query, index % kQuads * 4, quad);
    }
    return;
  }
  // The same arithmetic, on whole quads and without branches, so that many loads are under way at once.
#pragma unroll 4
  for (int index = threadIdx.x % kWarp; index < kRows * kQuads / 2; index += kWarp) {
    const int query = index / (kQuads / 2);
    const int quad = index % (kQuads / 2);
    const Quad* x = row_of<Quad, float>(call.qkv, first_row + min(query, rows - 1)) + head * kQuads + quad;
    const Quad* angles = row_of<Quad, float>(layer.rotary, first_position + min(query, rows - 1)) + quad;
    const Quad low = x[0], high = x[kQuads / 2], cosine = angles[0], sine = angles[kQuads / 2];
    Quad turned_low, turned_high;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      turned_low.at[i] = query < rows ? low.at[i] * cosine.at[i] + -high.at[i] * sine.at[i] : 0;
      turned_high.at[i] = query < rows ? high.at[i] * cosine.at[i] + low.at[i] * sine.at[i] : 0;
    }
    visit(query, 4 * quad, turned_low);
    visit(query, 4 * quad + kDimensions / 2, turned_high);
  }
}

/// One dimension of a row's key and value, for one local KV head, on its way into the cache.
struct CacheEntry {
  int page;
  float key;
  float value;

  __device__ static CacheEntry read(const AttentionCall& call, int row, const RowInfo& info, int kv_head,
                                    int dimension) {
    const Attention& layer = call.layer;
    const int key_head = layer.query_heads.size() + kv_head;
    const float* values = row_of<float>(call.qkv, row) + (key_head + layer.kv_heads.size()) * layer.head_size;
    const float value = values[min(dimension, layer.head_size - 1)];
    return {call.step.pages[info.first_page + info.position / kPageTokens],
            turned(call, row, info.position, key_head, dimension), dimension < layer.head_size ? value : 0};
  }

  __device__ void store(const AttentionCall& call, int position, int kv_head, int dimension) const {
    const int token = position % kPageTokens;
    const int padded = padded_head(call.layer);
    if (dimension >= padded) return;
    if (call.out.type == DType::Float32) {
      float* place = keys_in_page<float>(call.layer, page, kv_head) + token * padded + dimension;
      place[0] = key;
      place[kPageTokens * padded] = value;
    } else {
      uint16_t* chunk = keys_in_page<uint16_t>(call.layer, page, kv_head) + dimension / kTile * kTile * kPageTokens;
      chunk[operand_index(token, dimension % kTile)] = narrow(key, call.out.type);
      chunk[kPageTokens * padded + operand_index(dimension % kTile, token)] = narrow(value, call.out.type);
    }
  }
};

/// Scores are kept in units of log2.
__device__ inline float score_factor(const Attention& layer) { return layer.scale * 1.44269504089F; }

/// How the weighted sums over two runs of keys become one.
struct Blend {
  float earlier;
  float later;

  __device__ float operator()(float earlier_sum, float later_sum) const {
    return fmaf(later_sum, later, earlier_sum * earlier);
  }
};

/// A query's softmax over a run of keys. Appending an empty run changes nothing, and neither does appending to one.
struct Softmax {
  float maximum = -INFINITY;
  float weight = 0;  ///< The sum of 2^(score - maximum).

  __device__ Blend append(const Softmax& later) {
    const float joint = fmaxf(maximum, later.maximum);
    const Blend blend{maximum == joint ? 1.0F : power_of_two(maximum - joint),
                      later.maximum == joint ? 1.0F : power_of_two(later.maximum - joint)};
    weight = blend(weight, later.weight);
    maximum = joint;
    return blend;
  }

  /// Adding zero hides the one trace that an empty run leaves: the sign of a zero.
  __device__ float finish(float sum) const { return sum / weight + 0.0F; }
};

}  // namespace lockstep::cuda
