#pragma once

#include "kernels/cuda/attention/attention_cache.cuh"

/// How a warp takes in the queries of a tile.
namespace lockstep::cuda {

/// The queries of a tile from its `first` on. That may lie past its last, which stands in for any that are missing.
struct QueryRows {
  const PrefillTile& tile;
  int first;

  struct Place {
    int row;
    int position;
  };

  __device__ Place find(const StepView& step, int query) const {
    const int index = min(first + query, tile.rows - 1);
    if (!tile.is_shared_prefix) return {tile.first_row + index, tile.first_position + index};
    const DecodeRow& decode = step.decode_rows[tile.first_row + index];
    return {decode.row, decode.info.position};
  }
};

/// Two quads that RoPE mixes only with each other: the `index`-th such pair of a head. A head is made of them if its
/// size and its count of rotated elements are multiples of eight.
struct QuadPlaces {
  bool rotates;
  int low;  ///< Counted in quads, like the next.
  int high;

  __device__ QuadPlaces(const Attention& layer, int index) : rotates(8 * index < layer.rope.columns) {
    const bool are_apart = rotates && !layer.interleaved;
    low = are_apart ? index : 2 * index;
    high = low + (are_apart ? layer.rope.columns / 8 : 1);
  }
};

/// The arithmetic of rotated() for such a pair. `angles` are four cosines and four sines.
__device__ inline QuadPair rotated_pair(const QuadPair& pair, const QuadPair& angles, bool interleaved) {
  const Quad quads[2] = {pair.low, pair.high};
  Quad turned[2];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float first = interleaved ? quads[i / 2].at[2 * i % 4] : quads[0].at[i];
    const float second = interleaved ? quads[i / 2].at[2 * i % 4 + 1] : quads[1].at[i];
    turned[0].at[i] = first * angles.low.at[i] + -second * angles.high.at[i];
    turned[1].at[i] = second * angles.low.at[i] + first * angles.high.at[i];
  }
  if (!interleaved) return {turned[0], turned[1]};
  return {{{turned[0].at[0], turned[1].at[0], turned[0].at[1], turned[1].at[1]}},
          {{turned[0].at[2], turned[1].at[2], turned[0].at[3], turned[1].at[3]}}};
}

/// for_each_query_quad() for one row, which four lanes share, and for heads that are made of pairs of quads.
template <DType kType, int kDimensions, int kHeads, typename Visit>
__device__ void visit_row_by_pairs(const AttentionCall& call, const QueryRows& rows, Range heads, int query,
                                   Visit visit) {
  constexpr int kAtOnce = kDimensions < 128 ? 2 : 4;
  const Attention& layer = call.layer;
  const QueryRows::Place place = rows.find(call.step, query);
  const Quad* row = row_of<Quad, float>(call.qkv, place.row);
  const Quad* cosines = row_of<Quad, float>(layer.rope, place.position);
#pragma unroll 1
  for (int first = threadIdx.x % 4; first < kDimensions / 8; first += 4 * kAtOnce) {
    QuadPair angles[kAtOnce] = {};
    QuadPair pairs[kAtOnce][kHeads] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int index = first + 4 * i;
      const QuadPlaces places(layer, index);
      if (places.rotates) angles[i] = {cosines[index], cosines[index + layer.rope.columns / 8]};
#pragma unroll
      for (int head = 0; head < kHeads; ++head) {
        const Quad* own = row + (heads.begin + head) * (layer.head_size / 4);
        if (head < heads.size() && 8 * index < layer.head_size) pairs[i][head] = {own[places.low], own[places.high]};
      }
    }
    __syncwarp();  // Keeps all the loads ahead of their first use.
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const QuadPlaces places(layer, first + 4 * i);
#pragma unroll
      for (int head = 0; head < kHeads; ++head) {
        const QuadPair pair =
            places.rotates ? rotated_pair(pairs[i][head], angles[i], layer.interleaved) : pairs[i][head];
        visit(head, query, 4 * places.low, narrow_quad(pair.low, kType));
        visit(head, query, 4 * places.high, narrow_quad(pair.high, kType));
      }
    }
  }
}

/// Calls visit(head, query, dimension, quad) with the rotated and rounded queries of `heads`, which are counted from
/// their first. Dimensions past a head's size are zero.
template <DType kType, int kRows, int kDimensions, int kHeads, typename Visit>
__device__ void for_each_query_quad(const AttentionCall& call, const QueryRows& rows, Range heads, Visit visit) {
  const int lane = threadIdx.x % kWarp;
  if (call.layer.head_size % 8 == 0 && call.layer.rope.columns % 8 == 0) {
#pragma unroll 1
    for (int first = 0; first < kRows; first += kWarp / 4)
      visit_row_by_pairs<kType, kDimensions, kHeads>(call, rows, heads, first + lane / 4, visit);
    return;
  }
  constexpr int kQuads = kDimensions / 4;
#pragma unroll 1
  for (int index = lane; index < heads.size() * kRows * kQuads; index += kWarp) {
    const int head = index / (kRows * kQuads);
    const int query = index / kQuads % kRows;
    const QueryRows::Place place = rows.find(call.step, query);
    Quad quad;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      quad.at[i] = rotated(call, place.row, place.position, heads.begin + head, index % kQuads * 4 + i);
    visit(head, query, index % kQuads * 4, narrow_quad(quad, kType));
  }
}

}  // namespace lockstep::cuda
