#pragma once

#include <algorithm>

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// How a 16-bit product cuts its inputs. Each segment is one chain of tensor-core steps from zero, and the chains are
/// added in order. The cut depends on the number of inputs alone.
struct Segments {
  int inputs;  ///< Padded to kTile.
  int count;
  int length;  ///< The last segment may be shorter.

  static constexpr Segments of(int inputs) {
    constexpr int kLongest = 8192;
    constexpr int kGrain = 256;
    const int count = std::max(1, ceil_div(inputs, kLongest));
    return {round_up(inputs, kTile), count, round_up(ceil_div(inputs, count), kGrain)};
  }

  LOCKSTEP_HOST_DEVICE constexpr int length_of(int segment) const {
    return segment + 1 < count ? length : inputs - segment * length;
  }
};

/// The rows that stream_product takes in one pass over the weights.
inline constexpr int kStreamedRows = 16;

/// Operations::project for 16-bit inputs, at the speed of memory for up to kStreamedRows rows.
void stream_product(Stream& stream, MatrixView out, MatrixView in, const Linear& linear);

/// Operations::project for float32 inputs, with fused multiply-adds and never TF32.
void float_product(Stream& stream, MatrixView out, MatrixView in, const Linear& linear);

/// The rest of Operations::project, from float32 sums made elsewhere: scale, bias, activation, gate and rounding.
void finish_product(Stream& stream, MatrixView out, MatrixView sums, MatrixView gate_sums, const Linear& linear);

}  // namespace lockstep::cuda
