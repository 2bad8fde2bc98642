#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/model/share.h"

namespace lockstep {

class Checkpoint;
struct StoredTensor;

/// Names a tensor that a rank holds. Module::Query stands for queries, keys and values, one after the other.
struct TensorKey {
  Module module = Module::TokenEmbedding;
  int layer = 0;  ///< 0 outside the layers.
  bool bias = false;

  auto operator<=>(const TensorKey&) const = default;
};

/// Outputs of a stored tensor that go into a local one.
struct TensorPiece {
  std::string name;
  std::vector<int64_t> stored_shape;
  bool transposed = false;
  Range outputs;        ///< Of the stored tensor.
  int local_begin = 0;  ///< Where they start in the local one.
};

/// A tensor in a rank's memory: a matrix [outputs][inputs] of the job's type, or a float32 vector [1][outputs].
struct LocalTensor {
  TensorKey key;
  DType type = DType::Float32;
  int outputs = 0;
  int inputs = 0;  ///< 0 for a vector.
  std::vector<TensorPiece> pieces;

  bool is_vector() const { return inputs == 0; }

  /// With padding and alignment.
  int64_t bytes() const;
  MatrixView view(void* memory) const;
};

/// Every tensor of a rank. Loading, validation and the memory plan all read this one table.
std::vector<LocalTensor> tensor_table(const ModelConfig& config, DType type, const Share& share);

/// The module that makes the logits: the embedding itself, if the head is tied and the rank holds both.
Module head_module(const ModelConfig& config, const Share& share);

/// The stored tensor behind a piece. One that is missing, or has another shape or no weight type, is bad input.
const StoredTensor& find_stored(const Checkpoint& checkpoint, const ModelConfig& config, const TensorPiece& piece);

/// Buffers in a rank's memory start at multiples of this.
inline constexpr int64_t kBufferAlignment = 256;

}  // namespace lockstep
