#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/backend/weight.h"

namespace lockstep {

/// How a checkpoint stores a module's weight, and its bias.
struct StoredModule {
  std::string_view name;  ///< Without the base prefix, the layer's prefix and ".weight".
  bool has_bias = false;
  bool transposed = false;  ///< Stored as [inputs][outputs].
  int fused_count = 1;      ///< The tensor holds this many modules of one size,
  int fused_index = 0;      ///< of which this is the one at that place.

  bool operator==(const StoredModule&) const = default;
};

/// The outputs of a stored module that a rank holds.
struct TensorPiece {
  StoredModule module;
  int total_outputs = 0;
  Range outputs;

  Range stored_outputs() const { return outputs.shifted(total_outputs * module.fused_index); }
};

/// A tensor in a rank's memory: a matrix [outputs][inputs], or a float32 vector [1][outputs].
struct TensorSpec {
  std::string_view role;  ///< What its block calls the module.
  bool is_bias = false;
  WeightFormat format;
  int inputs = 0;                   ///< 0 for a vector.
  std::vector<TensorPiece> pieces;  ///< One after the other.
  float factor = 1;                 ///< Goes into a vector's elements, or into a matrix's scales.
  std::optional<int> gemm_rows;     ///< The most rows that it multiplies at once. Only a Linear's weight has it.
  bool is_gated = false;
  bool is_tied = false;  ///< It is the rank's earlier tensor of the same stored name, and takes no memory.

  bool is_vector() const { return inputs == 0; }
  int outputs() const;

  /// With padding, alignment and scales.
  int64_t bytes() const;
  Weight view(void* memory) const;
};

/// A tensor of one of a rank's blocks.
struct LocalTensor : TensorSpec {
  int block = 0;  ///< Its place among the rank's blocks.
  std::optional<int> layer;
  std::string prefix;  ///< Of the layer's stored names.
  bool offloaded = false;

  /// Without the base prefix.
  std::string stored_name(const TensorPiece& piece) const;
  std::vector<int64_t> stored_shape(const TensorPiece& piece) const;
};

/// Buffers in a rank's memory start at multiples of this.
inline constexpr int64_t kBufferAlignment = 256;

}  // namespace lockstep
