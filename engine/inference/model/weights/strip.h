#pragma once

#include <vector>

#include "engine/inference/model/weights/tensor.h"

namespace lockstep {

/// The rows of a strip that come from one stored tensor.
struct StripPart {
  const TensorPiece* piece = nullptr;
  Range rows;    ///< Of the strip.
  Range stored;  ///< The same outputs in the stored tensor.
};

/// The unit of loading: a whole vector, or some tiles of a matrix. A tile may straddle pieces.
struct Strip {
  const LocalTensor* tensor = nullptr;
  int outputs = 0;
  MatrixView target;
  float* row_scales = nullptr;  ///< Of the target's rows, if it has any.
  std::vector<StripPart> parts;

  int64_t bytes() const { return target.rows * target.stride_bytes(); }
};

/// Cuts the tensor at `memory` into strips that take about `staging_bytes` of the host's memory on their way.
std::vector<Strip> cut_into_strips(const LocalTensor& tensor, void* memory, int64_t staging_bytes);

}  // namespace lockstep
