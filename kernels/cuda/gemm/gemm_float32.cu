// GEMMs on the ordinary float units: whole ones for float32 models, and the end of those that cuBLASLt began.

#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/gemm/gemm_epilogue.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kOutputsPerWarp = 4;
constexpr int kManyRows = 8;

struct GemmArguments {
  MatrixView out;
  MatrixView in;
  Linear linear;
};

/// Lane l adds inputs 4l to 4l + 3 of every 128, in order, and the lanes are then combined. Returns the sum for
/// row lane / 4 and output lane % 4 of the warp's tile.
template <int kRows>
__device__ float tile_sums(const MatrixView& weight, int first_output, const MatrixView& in, int first_row) {
  const int lane = threadIdx.x % kWarp;
  float sums[kRows][kOutputsPerWarp] = {};
#pragma unroll 2
  for (int input = 4 * lane; input < weight.columns; input += 4 * kWarp) {
    Quad weights[kOutputsPerWarp];
#pragma unroll
    for (int output = 0; output < kOutputsPerWarp; ++output) {
      weights[output] = load_quad(row_of<float>(weight, first_output + output), DType::Float32, input);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const Quad x = load_quad(row_of<float>(in, min(first_row + row, in.rows - 1)), DType::Float32, input);
#pragma unroll
      for (int i = 0; i < 4 * kOutputsPerWarp; ++i) {
        sums[row][i / 4] = fmaf(weights[i / 4].at[i % 4], x.at[i % 4], sums[row][i / 4]);
      }
    }
  }
  float own = 0;
#pragma unroll
  for (int i = 0; i < kRows * kOutputsPerWarp; ++i) {
    const float sum = reduce_lanes(sums[i / kOutputsPerWarp][i % kOutputsPerWarp], Sum{});
    if (i == lane) own = sum;
  }
  return own;
}

template <int kRows>
__global__ void __launch_bounds__(kThreads) gemm_float32_kernel(const __grid_constant__ GemmArguments args) {
  wait_for_earlier_kernels();
  const int first_output = blockIdx.x * kTile + threadIdx.x / kWarp * kOutputsPerWarp;
  const int first_row = blockIdx.y * kRows;
  const Linear& linear = args.linear;
  const float sum = tile_sums<kRows>(linear.weight.values, first_output, args.in, first_row);
  const float gate_sum = linear.gate ? tile_sums<kRows>(linear.gate.values, first_output, args.in, first_row) : 0;

  const int lane = threadIdx.x % kWarp;
  const int row = first_row + lane / kOutputsPerWarp;
  const int output = first_output + lane % kOutputsPerWarp;
  if (lane < kRows * kOutputsPerWarp && row < args.in.rows && output < args.out.columns) {
    store(args.out, row, output, OutputFinisher(linear, output)(sum, gate_sum));
  }
}

struct FinishArguments {
  MatrixView out;
  MatrixView sums;
  MatrixView gate_sums;
  Linear linear;
};

__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ FinishArguments args) {
  wait_for_earlier_kernels();
  const int row = blockIdx.y;
  const int column = 4 * (blockIdx.x * kThreads + threadIdx.x);
  if (column >= args.out.columns) return;
  const Quad sums = load_quad(row_of<float>(args.sums, row), DType::Float32, column);
  Quad gates{};
  if (args.linear.gate) gates = load_quad(row_of<float>(args.gate_sums, row), DType::Float32, column);
  store_quad(args.out, row, column, QuadFinisher(args.linear, column, args.out.columns)(sums, gates));
}

}  // namespace

void gemm_float32(Stream& stream, MatrixView out, MatrixView in, const Linear& linear) {
  static_assert(kThreads / kWarp * kOutputsPerWarp == kTile && kManyRows * kOutputsPerWarp <= kWarp);
  const LaunchShape shape{
      .grid = dim3(ceil_div(out.columns, kTile), ceil_div(in.rows, kManyRows)), .threads = kThreads, .wants_l1 = true};
  stream.launch(in.rows == 1 ? gemm_float32_kernel<1> : gemm_float32_kernel<kManyRows>, shape, {out, in, linear});
}

void gemm_epilogue(Stream& stream, MatrixView out, MatrixView sums, MatrixView gate_sums, const Linear& linear) {
  stream.launch(finish_kernel, {dim3(ceil_div(out.columns, 4 * kThreads), out.rows), kThreads},
                {out, sums, gate_sums, linear});
}

}  // namespace lockstep::cuda
