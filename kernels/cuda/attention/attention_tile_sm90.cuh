#pragma once

#include "kernels/cuda/attention/attention_queries.cuh"
#include "kernels/cuda/attention/attention_stages_sm90.cuh"

/// How a tile's queries reach WGMMA through shared memory, and how its results leave by the same place.
namespace lockstep::cuda {

inline constexpr int kHeadsAtOnce = 2;
inline constexpr int kGroupWarps = kGroupThreads / kWarp;

/// What one thread block attends with.
struct TileWork {
  PrefillTile tile;
  Range heads;  ///< Local; at most kHeadsAtOnce.
  KeyBlocks keys;
};

/// The first of the warp's 16 rows of the tile.
__device__ inline int first_own_row() { return threadIdx.x / kWarp % kGroupWarps * kQueries; }

/// One head's rows of a tile, as 8 × 8 matrices.
template <int kChunks>
struct HeadTile {
  uint4 units[kChunks][kTileRows / 8][2][8];

  /// The eight dimensions around `dimension`.
  __device__ uint4& unit(unsigned row, unsigned dimension) {
    return units[dimension / kTile][row / 8][dimension / 8 % 2][row % 8];
  }

  /// Likewise for results, which are swizzled so that a row's units lie in different banks.
  __device__ uint4& result_unit(unsigned row, unsigned dimension) { return unit(row ^ dimension / 8 % 8, dimension); }
};

/// A warp takes eight rows of both heads, which have the same angles. They may be read after meet_block().
template <DType kType, int kChunks>
__device__ void stage_queries(const AttentionCall& call, const TileWork& work, HeadTile<kChunks>* tiles) {
  constexpr int kRows = kTileRows / (kHeadsAtOnce * kGroupWarps);
  const int first = threadIdx.x / kWarp * kRows;
  const QueryRows rows{work.tile, first};
  for_each_query_quad<kType, kRows, kChunks * kTile, kHeadsAtOnce>(
      call, rows, work.heads, [&](int head, int query, unsigned dimension, uint2 quad) {
        reinterpret_cast<uint2*>(&tiles[head].unit(first + query, dimension))[dimension / 4 % 2] = quad;
      });
  fence_proxy_async();
}

/// A group's queries as operands A. They stay in registers if there is room: with both operands in shared memory,
/// scoring takes all its bandwidth.
template <DType kType, int kChunks>
class QueryOperands {
 public:
  static constexpr bool kHeld = kChunks <= 8;

  __device__ explicit QueryOperands(HeadTile<kChunks>& tile)
      : first_(matrices_operand(shared_address(&tile), kMatrixPairBytes)) {
    if constexpr (kHeld) {
      const int lane = threadIdx.x % kWarp;
      const int row = first_own_row() + lane % kQueries;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk)
        held_[chunk] = load_a(shared_address(&tile.unit(row, chunk * kTile + lane / kQueries * 8)));
    }
  }

  __device__ void start_scoring(BlockScores& scores, uint64_t keys) const {
    wgmma_fence();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const uint64_t own_keys = moved_operand(keys, chunk * kMatrixPairBytes);
      if constexpr (kHeld) {
        group_multiply_add<kType>(scores.at, held_[chunk], own_keys, chunk > 0);
      } else {
        group_multiply_add<kType>(scores.at, moved_operand(first_, chunk * sizeof(HeadTile<1>)), own_keys, chunk > 0);
      }
    }
    wgmma_commit();
  }

 private:
  uint64_t first_;
  uint4 held_[kHeld ? kChunks : 1];
};

/// The results pass through the warp's own rows of the `tile`, so that eight lanes store 128 neighbouring bytes.
template <DType kType, int kChunks, int kValueChunks>
__device__ void store_results(const AttentionCall& call, const TileWork& work, int head,
                              const WeightedSums<kValueChunks>& sums, const Softmax (&softmax)[2],
                              HeadTile<kChunks>& tile) {
  // WGMMA may still be reading the queries for another warp of the group.
  if (!QueryOperands<kType, kChunks>::kHeld) synchronize_own_group();
  const int lane = threadIdx.x % kWarp;
  const auto pair = [&](int index) { return sums.template finish<kType>(index, softmax); };
#pragma unroll
  for (int chunk = 0; chunk < kValueChunks; ++chunk) {
    store_matrices(
        shared_address(&tile.result_unit(first_own_row() + lane % kQueries, chunk * kTile + lane / kQueries * 8)),
        {pair(4 * chunk), pair(4 * chunk + 1), pair(4 * chunk + 2), pair(4 * chunk + 3)});
  }
  __syncwarp();

  constexpr int kRowLanes = 2 * kValueChunks;
  constexpr int kRowsAtOnce = kWarp / kRowLanes;
  const int size = call.layer.head_size;
  const int staged = lane % kRowLanes * 8;
  const int dimension = blockIdx.z * kValueChunks * kTile + staged;
  const int first_row = first_own_row() + lane / kRowLanes;
  uint16_t* first_result = row_of<uint16_t>(call.out, work.tile.first_row + first_row) + head * size + dimension;
  const int rows = dimension < size ? work.tile.rows - first_row : 0;
  if (size % 8 != 0) {
#pragma unroll 1
    for (int row = 0; row < min(rows, kQueries); row += kRowsAtOnce) {
      const uint32_t* pairs = &tile.result_unit(first_row + row, staged).x;
#pragma unroll 1
      for (int i = 0; i < min(size - dimension, 8) / 2; ++i)
        reinterpret_cast<uint32_t*>(first_result + row * call.out.stride)[i] = pairs[i];
    }
    return;
  }
  uint4 units[kQueries / kRowsAtOnce];
#pragma unroll
  for (int row = 0; row < kQueries; row += kRowsAtOnce)
    units[row / kRowsAtOnce] = pinned(tile.result_unit(first_row + row, staged));
  __syncwarp();  // Keeps all the loads ahead of the stores.
#pragma unroll
  for (int row = 0; row < kQueries; row += kRowsAtOnce) {
    if (row < rows) *reinterpret_cast<uint4*>(first_result + row * call.out.stride) = units[row / kRowsAtOnce];
  }
}

}  // namespace lockstep::cuda
