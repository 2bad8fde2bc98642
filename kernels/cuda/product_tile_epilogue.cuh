#pragma once

#include "kernels/cuda/product_epilogue.cuh"

/// finish_output() for a warp's 16 rows of a tile, laid out as group_multiply_add() leaves them. Each operation is done
/// to all sums before the next, so that one that the layer lacks costs a single branch.
namespace lockstep::cuda {

/// Combines each sum with its output's element of `of_weight`, or of `of_gate` in a gated tile's second half.
template <int kCount, typename Combine>
__device__ void combine_by_output(float (&sums)[kCount], const MatrixView& of_weight, const MatrixView& of_gate,
                                  bool gated, Range outputs, Combine combine) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const bool is_gate = gated && half == 1;
    const auto* values = static_cast<const float*>(is_gate ? of_gate.data : of_weight.data);
    if (values == nullptr) continue;
    const int first = outputs.begin + (is_gate ? 0 : half * kCount) + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) {
      const float value = values[min(first + i / 2 * 8 + i % 2, outputs.end - 1)];
      float* pair = sums + half * kCount / 2 + i / 2 * 4 + i % 2;
      pair[0] = combine(pair[0], value);
      pair[2] = combine(pair[2], value);
    }
  }
}

template <Activation kActivation, int kCount>
__device__ void activate_tile(float (&sums)[kCount], bool gated) {
#pragma unroll
  for (int i = kCount / 2; i < kCount; ++i) sums[i] = activate(sums[i], kActivation);
  if (gated) return;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) sums[i] = activate(sums[i], kActivation);
}

/// Neighbouring lanes trade, so that each has four outputs in a row, and four lanes fill a sector of memory.
template <DType kOutType, int kCount>
__device__ void store_tile(MatrixView out, int first_row, Range outputs, const float (&sums)[kCount]) {
  const int lane = threadIdx.x % kWarp;
  const bool odd = lane % 2 == 1;
  out.type = kOutType;
  out.columns = outputs.end;
#pragma unroll
  for (int i = 0; i < kCount / 4; ++i) {
    const int sixteen = outputs.begin + i / 2 * 16;
    if (sixteen >= outputs.end) break;
    const float* low = sums + i / 2 * 8 + i % 2 * 2;
    const float x = __shfl_xor_sync(kAllLanes, odd ? low[0] : low[4], 1);
    const float y = __shfl_xor_sync(kAllLanes, odd ? low[1] : low[5], 1);
    const int row = first_row + lane / 4 + i % 2 * 8;
    if (row >= out.rows) continue;
    store_quad(out, row, sixteen + lane % 2 * 8 + lane % 4 / 2 * 4,
               odd ? Quad{{x, y, low[4], low[5]}} : Quad{{low[0], low[1], x, y}});
  }
}

template <DType kType, int kCount>
__device__ void finish_tile(const MatrixView& out, const Linear& linear, int first_row, Range outputs,
                            float (&sums)[kCount]) {
  if (first_row >= out.rows || outputs.begin >= outputs.end) return;
  const bool gated = linear.gate.data != nullptr;
  combine_by_output(sums, linear.scale, linear.gate_scale, gated, outputs, [](float a, float b) { return a * b; });
  combine_by_output(sums, linear.bias, linear.gate_bias, gated, outputs, Sum{});
  if (linear.activation == Activation::Silu) activate_tile<Activation::Silu>(sums, gated);
  if (linear.activation == Activation::GeluTanh) activate_tile<Activation::GeluTanh>(sums, gated);
  if (linear.activation == Activation::Relu) activate_tile<Activation::Relu>(sums, gated);
  if (gated) {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) sums[i] *= sums[kCount / 2 + i];
  }
  if (out.type == DType::Float32) {
    store_tile<DType::Float32>(out, first_row, outputs, sums);
  } else {
    store_tile<kType>(out, first_row, outputs, sums);
  }
}

}  // namespace lockstep::cuda
