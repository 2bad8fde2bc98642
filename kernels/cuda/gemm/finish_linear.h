#pragma once

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// Operations::finish_linear.
void finish_linear(Stream& stream, MatrixView out, const LinearTerms& value, const LinearTerms& gate,
                   Activation activation);

}  // namespace lockstep::cuda
