#pragma once

#include "kernels/cuda/gemm/gemm_epilogue.cuh"
#include "kernels/cuda/moe/experts.h"
#include "kernels/cuda/moe/weight_tiles.cuh"

/// How a thread block of a grouped GEMM begins and ends. It takes one tile of an expert's pairs through some of that
/// expert's weight rows.
namespace lockstep::cuda {

struct ExpertWork {
  ExpertCall call;
  Routes routes;
  int inputs;  ///< Padded to kTile.
  int tiles;   ///< Of weights, in a block. With a gate, the second half are the gate's.

  static ExpertWork of(const ExpertCall& call, int tiles = 0) {
    return {call, Routes::of(call.routing), round_up(call.layer.stack.weight.inputs(), kTile), tiles};
  }

  __host__ __device__ int outputs() const { return tiles * kTile / (call.layer.stack.gate ? 2 : 1); }

  /// From one row's sums to the next, when they take the place of the stages.
  __host__ __device__ int sum_stride() const { return tiles * kTile + 4; }
};

/// The tile has no rows in a block beyond the step's tiles, or with an expert of another stack.
__device__ inline ExpertTile begin_tile(const ExpertWork& work) {
  if (!work.call.routing_is_settled) wait_for_earlier_kernels();
  // The table has room for every block.
  const int4 tile = __ldcg(reinterpret_cast<const int4*>(work.routes.tiles + blockIdx.y));
  const bool exists = blockIdx.y < __ldcg(work.routes.tile_count) && work.call.layer.experts.contains(tile.x);
  // One block that waits is enough to keep kernels in order.
  if (!exists && blockIdx.x + blockIdx.y == 0) wait_for_earlier_kernels();
  let_next_kernel_start();
  return {tile.x, tile.y, exists ? tile.z : 0};
}

/// Where each row of a tile lies in the output and in the input. It is for shared memory.
template <int kRows>
struct TileRows {
  int pairs[kRows];
  int inputs[kRows];

  __device__ void read(const ExpertWork& work, ExpertTile tile) {
    for (int row = threadIdx.x; row < tile.rows; row += blockDim.x) {
      pairs[row] = __ldcg(work.routes.lists + tile.first + row);
      inputs[row] = pairs[row] / (work.call.out.rows / work.call.in.rows);
    }
    __syncthreads();
  }
};

/// A block's `index`-th tile of weights. Past the expert's rows its last tile stands in.
__device__ inline TileSource find_weights(const ExpertWork& work, int expert, int index) {
  const ExpertLinear& layer = work.call.layer;
  const int outputs = work.outputs();
  const MatrixView& matrix = index * kTile < outputs ? layer.stack.weight.values : layer.stack.gate.values;
  const int row = min(blockIdx.x * outputs + index * kTile % outputs, round_up(layer.outputs, kTile) - kTile);
  return {row_of<std::byte, uint16_t>(matrix, layer.first_row(expert) + row), static_cast<int>(2 * matrix.stride),
          work.inputs};
}

/// `results` are the block's sums, as [row][weight row].
__device__ __noinline__ inline void finish_rows(const ExpertWork& work, ExpertTile tile, const int* pairs,
                                                const float* results) {
  const ExpertLinear& layer = work.call.layer;
  const int quads = work.outputs() / 4;
  const int column = threadIdx.x % quads * 4;
  const int output = blockIdx.x * work.outputs() + column;
  if (output >= layer.outputs) return;
  const int first = layer.first_row(tile.expert);
  const QuadFinisher finish(layer.stack, first + output, first + layer.outputs);
  for (int row = threadIdx.x / quads; row < tile.rows; row += blockDim.x / quads) {
    const auto* sums = reinterpret_cast<const Quad*>(results + row * work.sum_stride() + column);
    store_quad(work.call.out, pairs[row], output, finish(sums[0], sums[layer.stack.gate ? quads : 0]));
  }
}

}  // namespace lockstep::cuda
