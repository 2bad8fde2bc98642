#pragma once

#include <cstdint>

#include "engine/api/quant_format.h"
#include "engine/inference/backend/matrix.h"

namespace lockstep {

/// A quantised row is padded to a multiple of this many inputs.
inline constexpr int kQuantChunk = 128;

/// What the scales and offsets of kQuantChunk inputs of one row take. A superblock's two float16 count half in each.
LOCKSTEP_HOST_DEVICE constexpr int chunk_scale_bytes(QuantFormat format, DType type) {
  if (format.scale == GroupScale::None) return 0;
  const int numbers = kQuantChunk / format.group * (format.has_offsets ? 2 : 1);
  if (format.scale == GroupScale::Float) return numbers * size_of(type);
  return numbers + (format.scale == GroupScale::TwoLevel ? 2 : 0);
}

/// The bytes of a quantised row in a job of this type, on any back end. It is a multiple of size_of(type).
constexpr int64_t quantised_row_bytes(QuantFormat format, DType type, int inputs) {
  return int64_t{ceil_div(inputs, kQuantChunk)} *
         (kQuantChunk / 8 * bits_of(format.code) + chunk_scale_bytes(format, type));
}

/// A rank's rows of a matrix, in a back end's memory.
struct Weight {
  MatrixView values;  ///< [outputs][inputs], of the job's type or quantised.

  /// [1][outputs] float32, or none. Each multiplies the finished sum of its output, before the bias.
  MatrixView scales;

  /// If there is one, `values` has the job's type and a stride of quantised_row_bytes(), but each kTile rows hold codes
  /// and scales in the back end's own order.
  QuantFormat quantisation;

  LOCKSTEP_HOST_DEVICE explicit operator bool() const { return values.data != nullptr; }
  int outputs() const { return values.rows; }
  int inputs() const { return values.columns; }
};

}  // namespace lockstep
