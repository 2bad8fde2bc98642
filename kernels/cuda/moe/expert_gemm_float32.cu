// The experts' GEMM for float32 jobs. A warp takes one output through a tile's rows: lane l adds every 32nd input from
// l on, and a butterfly adds the lanes.

#include "kernels/cuda/gemm/gemm_epilogue.cuh"
#include "kernels/cuda/moe/experts.h"
#include "kernels/cuda/quantised/element.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = 8;

struct Arguments {
  ExpertCall call;
  Routes routes;
};

__device__ float dot(const Weight& weight, int row, const float* in) {
  float sum = 0;
  for (int input = threadIdx.x % kWarp; input < weight.values.columns; input += kWarp) {
    const float value =
        weight.quantisation ? quantised_weight(weight, row, input) : row_of<float>(weight.values, row)[input];
    sum = fmaf(value, in[input], sum);
  }
  return reduce_lanes(sum, Sum{});
}

__global__ void __launch_bounds__(kWarps* kWarp) float_kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  const auto& [call, routes] = args;
  const int output = blockIdx.x * kWarps + threadIdx.x / kWarp;
  if (blockIdx.y >= *routes.tile_count || output >= call.layer.outputs) return;
  const ExpertTile tile = routes.tiles[blockIdx.y];
  if (!call.layer.experts.contains(tile.expert)) return;

  const Linear& stack = call.layer.stack;
  const int row = call.layer.first_row(tile.expert) + output;
  const OutputFinisher finish(stack, row);
  for (int i = 0; i < tile.rows; ++i) {
    const int pair = routes.lists[tile.first + i];
    const float* in = row_of<float>(call.in, pair / (call.out.rows / call.in.rows));
    const float result = finish(dot(stack.weight, row, in), stack.gate ? dot(stack.gate, row, in) : 0);
    if (threadIdx.x % kWarp == 0) row_of<float>(call.out, pair)[output] = result;
  }
}

}  // namespace

void expert_gemm_float32(Stream& stream, const ExpertCall& call) {
  const dim3 grid(ceil_div(call.layer.outputs, kWarps), Tiling::of(stream, call.routing, call.rows()).most_tiles);
  stream.launch(float_kernel, {.grid = grid, .threads = kWarps * kWarp, .wants_l1 = true},
                {call, Routes::of(call.routing)});
}

}  // namespace lockstep::cuda
