#pragma once

#include <algorithm>

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// How a 16-bit GEMM cuts its inputs. Each segment is one chain of tensor-core steps from zero, and the chains are
/// added in order. The cut depends on the number of inputs alone.
struct KSplit {
  int inputs;  ///< Padded to kTile.
  int count;
  int length;  ///< The last segment may be shorter.

  static constexpr KSplit of(int inputs) {
    constexpr int kLongest = 8192;
    constexpr int kGrain = 256;
    const int count = std::max(1, ceil_div(inputs, kLongest));
    return {round_up(inputs, kTile), count, round_up(ceil_div(inputs, count), kGrain)};
  }

  LOCKSTEP_HOST_DEVICE constexpr int length_of(int segment) const {
    return segment + 1 < count ? length : inputs - segment * length;
  }
};

/// The rows that gemm_skinny takes in one pass over the weights.
inline constexpr int kSkinnyRows = 16;

/// Up to so many rows, every 16-bit GEMM is gemm_skinny or gemm_quantised. Neither lets the next kernel start before
/// its own inputs are ready, so a sibling need not wait for them again.
inline constexpr int kAlwaysStreamedRows = 8;

/// Operations::linear for 16-bit inputs, at the speed of memory for up to kSkinnyRows rows.
void gemm_skinny(Stream& stream, MatrixView out, MatrixView in, const Linear& linear);

/// The same for quantised weights, with the bits that gemm_skinny gives once they are dequantised.
void gemm_quantised(Stream& stream, MatrixView out, MatrixView in, const Linear& linear);

/// Operations::linear for float32 inputs, with fused multiply-adds and never TF32.
void gemm_float32(Stream& stream, MatrixView out, MatrixView in, const Linear& linear);

/// The rest of Operations::linear, from float32 sums made elsewhere: scale, bias, activation, gate and rounding.
void gemm_epilogue(Stream& stream, MatrixView out, MatrixView sums, MatrixView gate_sums, const Linear& linear);

}  // namespace lockstep::cuda
