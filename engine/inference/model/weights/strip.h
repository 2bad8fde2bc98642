#pragma once

#include <vector>

#include "engine/inference/model/weights/tensor.h"

namespace lockstep {

/// The rows of a strip that come from one stored tensor.
struct StripPart {
  const TensorPiece* piece = nullptr;
  Range rows;     ///< Of the strip.
  Range outputs;  ///< The same ones, of the piece's module.

  /// The stored tensor's rows that hold them. There may be other modules' in between.
  Range stored() const { return piece->module.fused.covering(outputs); }
  bool has_gaps() const { return stored().size() > rows.size(); }

  /// Where the part's `row`-th output lies among those.
  int place_of(int row) const { return piece->module.fused.stored_row(outputs.begin + row) - stored().begin; }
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

/// Cuts the tensor that is to fill `whole` into strips that take about `staging_bytes` of the host's memory on their
/// way.
std::vector<Strip> cut_into_strips(const LocalTensor& tensor, const Weight& whole, int64_t staging_bytes);

}  // namespace lockstep
