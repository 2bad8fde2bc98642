#pragma once

#include <cstdint>

#include "engine/inference/backend/matrix.h"

namespace lockstep {

enum class Scales : uint8_t { None, PerRow };

/// How a matrix is held in memory. It is decided for each matrix.
struct WeightFormat {
  DType element = DType::Float32;
  Scales scales = Scales::None;

  bool is_quantised() const { return element == DType::Int8; }
};

/// A rank's rows of a matrix, in a back end's memory.
struct Weight {
  MatrixView values;  ///< [outputs][inputs], of the job's type or quantised.

  /// [1][outputs] float32, or none. Quantised values, which every type holds exactly, are multiplied and summed as
  /// weights of the input's type would be. The sum is then multiplied by its scale and rounded.
  MatrixView scales;

  LOCKSTEP_HOST_DEVICE explicit operator bool() const { return values.data != nullptr; }
  WeightFormat format() const { return {values.type, scales ? Scales::PerRow : Scales::None}; }
  int outputs() const { return values.rows; }
  int inputs() const { return values.columns; }
};

}  // namespace lockstep
