#pragma once

#include <cstdint>

#include "engine/inference/backend/matrix.h"

namespace lockstep {

/// The tokens that DeltaNet's convolution spans, the current one last.
inline constexpr int kConvolutionTaps = 4;

inline constexpr int kMaxDeltaKeySize = 128;
inline constexpr int kMaxDeltaValueSize = 256;

/// This rank's heads of one layer's gated DeltaNet.
///
/// A row of its float32 input has the local queries, keys and values, which are the convolution's channels; then the
/// output gates, as wide as the values; then a β logit for each value head, and a decay logit for each.
struct DeltaNet {
  Range value_heads;  ///< Numbered in the whole model. Value head h reads key head h / group_size.
  Range key_heads;
  int group_size = 1;
  int key_size = 0;  ///< Both are multiples of 4.
  int value_size = 0;
  float epsilon = 0;  ///< Of the norm over each head's result.
  int cycle = 0;      ///< If not 0, value head h reads key head h % cycle instead.

  /// All [1][n] float32.
  MatrixView convolution;  ///< kConvolutionTaps for each channel.
  MatrixView decay_logs;   ///< A decay is exp(-exp(decay_log) * softplus(logit + decay_bias)).
  MatrixView decay_biases;
  MatrixView norm_weight;

  /// This layer's slots, of state_floats() each: every head's matrix in the back end's own order, and then the
  /// channels of the last tokens, oldest first.
  float* states = nullptr;

  MatrixView scratch;  ///< [rows][scratch_columns()] float32

  LOCKSTEP_HOST_DEVICE int first_key() const { return key_heads.size() * key_size; }
  LOCKSTEP_HOST_DEVICE int first_value() const { return 2 * first_key(); }
  LOCKSTEP_HOST_DEVICE int channels() const { return first_value() + value_heads.size() * value_size; }
  LOCKSTEP_HOST_DEVICE int first_beta() const { return channels() + value_heads.size() * value_size; }
  LOCKSTEP_HOST_DEVICE int first_decay() const { return first_beta() + value_heads.size(); }
  LOCKSTEP_HOST_DEVICE int key_head_of(int local_value_head) const {
    const int head = value_heads.begin + local_value_head;
    return (cycle > 0 ? head % cycle : head / group_size) - key_heads.begin;
  }

  LOCKSTEP_HOST_DEVICE int64_t matrix_floats() const { return int64_t{value_heads.size()} * key_size * value_size; }
  LOCKSTEP_HOST_DEVICE int64_t state_floats() const { return matrix_floats() + (kConvolutionTaps - 1) * channels(); }
  LOCKSTEP_HOST_DEVICE float* matrices(int slot) const { return states + slot * state_floats(); }
  LOCKSTEP_HOST_DEVICE float* last_tokens(int slot) const { return matrices(slot) + matrix_floats(); }

  /// A row of the scratch has, for each key head, its query and key, padded to kMaxDeltaKeySize, and their dot product.
  /// Then it has, for each value head, its value, which the result replaces, and its decay and β.
  static constexpr int kKeyHeadFloats = 2 * kMaxDeltaKeySize + 4;
  LOCKSTEP_HOST_DEVICE int value_head_column(int head) const {
    return key_heads.size() * kKeyHeadFloats + head * (value_size + 4);
  }
  int scratch_columns() const { return value_head_column(value_heads.size()); }
};

/// Added to the sum of squares that normalises a query or a key.
inline constexpr float kDeltaNormEpsilon = 1e-6F;

}  // namespace lockstep
