#pragma once

#include <cstdint>

#include "engine/inference/backend/batch.h"
#include "engine/inference/backend/weight.h"

namespace lockstep {

enum class Activation : uint8_t {
  None,
  GeluTanh,
  Silu,
  Relu,
  Gelu,       ///< x Φ(x), as gelu.h computes it
  QuickGelu,  ///< x logistic(1.702 x)
  ReluSquared,
};

/// This rank's output rows of a linear layer: activation(W x + b), or, with a gate, activation(G x + g) * (W x + b).
struct Linear {
  Weight weight;
  MatrixView bias;  ///< [1][outputs] float32, or none
  Weight gate;      ///< Like `weight`, or none
  MatrixView gate_bias;
  Activation activation = Activation::None;
};

enum class NormKind : uint8_t {
  Rms,    ///< x / sqrt(mean(x²) + epsilon) * weight
  Layer,  ///< The same after subtracting the mean, plus the bias
};

struct Norm {
  NormKind kind = NormKind::Rms;
  float epsilon = 0;
  MatrixView weight;  ///< [1][hidden] float32
  MatrixView bias;    ///< Likewise, or none
};

/// This rank's heads of one layer's causal attention.
struct Attention {
  Range query_heads;  ///< Numbered in the whole model. Query head h reads KV head h / group_size.
  Range kv_heads;
  int group_size = 1;
  int head_size = 0;  ///< Even, up to kMaxHeadSize.
  float scale = 1;    ///< Multiplies the scores.

  /// [position][2n] float32: n cosines, then as many sines. They rotate the first 2n elements of queries and keys,
  /// element i with i + n. None if the model has no rotary positions.
  MatrixView rope;

  /// This layer's pages, of page_bytes() each. The order within a page is the back end's own. A page keeps whatever
  /// an earlier sequence left there, NaN included, and that must not reach a result.
  void* cache = nullptr;

  bool interleaved = false;  ///< Rotary pairs are elements 2i and 2i + 1 instead.
  int window = 0;            ///< A query sees this many positions, its own included. 0 for all.

  /// RMS norms over each head, before RoPE. Both or neither have a weight.
  Norm query_norm;
  Norm key_norm;

  LOCKSTEP_HOST_DEVICE int first_visible(int position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }
};

inline constexpr int kMaxHeadSize = 256;
inline constexpr int kFetchSlots = 2;

constexpr int64_t page_bytes(int kv_heads, int head_size, DType type) {
  return int64_t{2} * kv_heads * kPageTokens * round_up(head_size, kTile) * size_of(type);
}

/// The arithmetic of a decoder, on the batch of the running step (Backend::run). Calls may return before the device
/// has done them, and take effect in order. A matrix may have no columns, when a rank's slice is empty.
///
/// Each output element is computed in float32, in an order that depends on the model's sizes alone: never on the
/// other rows, the slice, the thread count or the vector width. It is rounded once, when stored in `out`.
/// docs/exactness.md lists the orders.
class Operations {
 public:
  virtual ~Operations() = default;

  /// Sets each row to `scale` times its token's in `table`, which holds the `vocabulary` range. Other rows become zero.
  virtual void embed(MatrixView out, MatrixView table, Range vocabulary, float scale) = 0;

  /// Adds row `position` of `table` to each row of the float32 `hidden`.
  virtual void add_positions(MatrixView hidden, MatrixView table) = 0;

  /// `hidden` is float32, and may be `out` itself.
  virtual void normalize(MatrixView out, MatrixView hidden, const Norm& norm) = 0;

  /// Rounds the float32 `in` to the type of `out`.
  virtual void copy(MatrixView out, MatrixView in) = 0;

  /// Copies the row of each chunk's last token.
  virtual void select_last_rows(MatrixView out, MatrixView in) = 0;

  /// `in` has the job's type, as has the weight unless it is quantised. `out` has that type or float32.
  virtual void linear(MatrixView out, MatrixView in, const Linear& linear) = 0;

  /// `qkv` is float32: the local query heads, then keys, then values. Normalises queries and keys in place, rotates
  /// them, rounds all three to the type of `out`, stores keys and values in the cache, and attends to the cache.
  virtual void attention(MatrixView out, MatrixView qkv, const Attention& attention) = 0;

  /// Reduces each row of the float32 `logits` for Backend::logit_summaries().
  virtual void reduce_logits(MatrixView logits) = 0;

  /// Starts to copy from Backend::allocate_host() memory, once the operations so far have ended, and lets later ones
  /// run meanwhile. `slot` is below kFetchSlots, and is free again after its await_fetch().
  virtual void fetch(int slot, void* target, const void* source, int64_t bytes) = 0;

  /// Later operations may read what was fetched. A step awaits every fetch that it starts.
  virtual void await_fetch(int slot) = 0;
};

}  // namespace lockstep
