#pragma once

#include "engine/inference/backend/weight.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// Writes the whole tiles of a quantised weight to `out`, which has the job's type and rows that are padded to
/// kQuantChunk. Row scales are left out.
void dequantise(Stream& stream, MatrixView out, const Weight& weight);

}  // namespace lockstep::cuda
