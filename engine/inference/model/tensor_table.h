#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/inference/model/shard.h"

namespace lockstep {

class Checkpoint;
struct StoredTensor;

/// Names a tensor that a rank holds. Module::Query stands for queries, keys and values, one after the other.
struct TensorKey {
  Module module = Module::TokenEmbedding;
  int layer = 0;  ///< 0 outside the layers.
  bool bias = false;

  bool is_in_layer() const { return module >= Module::AttentionNorm && module <= Module::Down; }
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

/// A tensor in a rank's memory: a matrix [outputs][inputs] of the job's type or Int8, or a float32 vector
/// [1][outputs].
struct LocalTensor {
  TensorKey key;
  DType type = DType::Float32;
  int outputs = 0;
  int inputs = 0;  ///< 0 for a vector.
  std::vector<TensorPiece> pieces;
  bool offloaded = false;

  bool is_vector() const { return inputs == 0; }

  /// With padding, alignment and scales.
  int64_t bytes() const;
  MatrixView view(void* memory) const;

  /// They follow an Int8 matrix. Other tensors have none.
  MatrixView scales(void* memory) const;
};

/// Where the bytes of a rank's tensors lie.
struct WeightBytes {
  int64_t resident = 0;
  int64_t slots = 0;  ///< On the device, for offloaded layers to pass through.
  int64_t host = 0;
  int64_t layer = 0;  ///< The matrices of any one layer, which is what offloading it moves.

  int64_t on_device() const { return resident + slots; }
};

WeightBytes count_bytes(std::span<const LocalTensor> table);

/// Every tensor of a rank. Loading, validation and the memory plan all read this one table.
std::vector<LocalTensor> tensor_table(const ModelConfig& config, DType type, const Shard& shard);

/// The module whose weight makes the logits: the embedding itself, if the head is tied and the rank holds both.
Module head_module(const ModelConfig& config, const Shard& shard);

/// The stored weight of a module outside the layers. Null if there is none, or only an empty placeholder.
const StoredTensor* find_weight(const Checkpoint& checkpoint, const ModelConfig& config, Module module);

/// The stored tensor behind a piece. One that is missing, or has another shape or no weight type, is bad input.
const StoredTensor& find_stored(const Checkpoint& checkpoint, const ModelConfig& config, const TensorPiece& piece);

/// Buffers in a rank's memory start at multiples of this.
inline constexpr int64_t kBufferAlignment = 256;

}  // namespace lockstep
