#pragma once

#include "kernels/cuda/gemm/gemm_epilogue.cuh"

/// OutputFinisher's work for a warp's 16 rows of a tile, laid out as group_multiply_add() leaves them. Each operation
/// is done to all sums before the next, so that one that the layer lacks costs a single branch.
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

/// Stores the runs of 16 outputs from `kFirst` to `kEnd` that exist, without a branch. Four lanes fill a sector of
/// memory.
template <DType kOutType, int kFirst, int kEnd, int kCount>
__device__ void store_runs(const MatrixView& out, int first_row, Range outputs, const float (&sums)[kCount]) {
  const int lane = threadIdx.x % kWarp;
  const bool odd = lane % 2 == 1;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + lane / 4 + 8 * half;
    const int runs = row < out.rows ? outputs.size() / kTile : 0;
    float2* wide = reinterpret_cast<float2*>(row_of<float>(out, row) + outputs.begin) + lane % 4;
    uint2* narrow = reinterpret_cast<uint2*>(row_of<uint16_t>(out, row) + outputs.begin) + lane % 2 * 2 + lane % 4 / 2;
#pragma unroll
    for (int run = kFirst; run < kEnd; ++run) {
      const float* own = sums + 8 * run + 2 * half;
      if constexpr (kOutType == DType::Float32) {
        if (run < runs) wide[8 * run] = {own[0], own[1]};
        if (run < runs) wide[8 * run + 4] = {own[4], own[5]};
      } else {
        // Neighbouring lanes trade, so that each has four outputs in a row.
        const uint32_t low = narrow_pair(own[0], own[1], kOutType);
        const uint32_t high = narrow_pair(own[4], own[5], kOutType);
        const uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
        const uint2 quad{odd ? traded : low, odd ? high : traded};
        if (run < runs) narrow[4 * run] = quad;
      }
    }
  }
}

template <DType kOutType, int kCount>
__device__ void store_tile(MatrixView out, int first_row, Range outputs, const float (&sums)[kCount]) {
  constexpr int kRuns = kCount / 8;
  store_runs<kOutType, 0, kRuns / 2>(out, first_row, outputs, sums);
  if (outputs.size() / kTile > kRuns / 2) store_runs<kOutType, kRuns / 2, kRuns>(out, first_row, outputs, sums);
  if (outputs.size() % kTile == 0) return;

  // The matrix ends within a run.
  const int lane = threadIdx.x % kWarp;
  const int last_run = outputs.size() / kTile;
  out.type = kOutType;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float sum = 0;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) sum = run == last_run ? sums[8 * run + i] : sum;
    const int row = first_row + lane / 4 + i / 2 % 2 * 8;
    const int output = outputs.begin + last_run * kTile + i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (row < out.rows && output < outputs.end) store(out, row, output, sum);
  }
}

template <DType kType, int kCount>
__device__ void finish_tile(const MatrixView& out, const Linear& linear, int first_row, Range outputs,
                            float (&sums)[kCount]) {
  if (first_row >= out.rows || outputs.begin >= outputs.end) return;
  const bool gated = static_cast<bool>(linear.gate);
  combine_by_output(sums, linear.weight.scales, linear.gate.scales, gated, outputs,
                    [](float a, float b) { return a * b; });
  combine_by_output(sums, linear.bias, linear.gate_bias, gated, outputs, Sum{});
  if (linear.activation == Activation::Silu) activate_tile<Activation::Silu>(sums, gated);
  if (linear.activation == Activation::GeluTanh) activate_tile<Activation::GeluTanh>(sums, gated);
  if (linear.activation == Activation::Relu) activate_tile<Activation::Relu>(sums, gated);
  if (linear.activation == Activation::Gelu) activate_tile<Activation::Gelu>(sums, gated);
  if (linear.activation == Activation::QuickGelu) activate_tile<Activation::QuickGelu>(sums, gated);
  if (linear.activation == Activation::ReluSquared) activate_tile<Activation::ReluSquared>(sums, gated);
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
