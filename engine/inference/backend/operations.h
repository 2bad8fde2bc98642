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

/// What one output of a linear layer is before its activation: (base + adapter) + bias. All are float32.
struct LinearTerms {
  MatrixView base;     ///< [rows][outputs]: W x
  MatrixView adapter;  ///< Likewise, or none
  MatrixView bias;     ///< [1][outputs], or none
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
  bool fp8_cache = false;    ///< Keys and values are cached as fp8_cache.h says, and not in the job's type.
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

/// The elements that a head's key or value takes in the cache. In 8 bits, a GPU loads two tiles at a time.
LOCKSTEP_HOST_DEVICE constexpr int cached_head_size(int head_size, bool fp8_cache) {
  return round_up(head_size, fp8_cache ? 2 * kTile : kTile);
}

inline constexpr int kCacheScaleBytes = 2;

constexpr int64_t page_bytes(int kv_heads, int head_size, DType type, bool fp8_cache = false) {
  const int elements = cached_head_size(head_size, fp8_cache);
  return int64_t{2} * kv_heads * kPageTokens * (fp8_cache ? elements + kCacheScaleBytes : elements * size_of(type));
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
  /// A weight is dequantised as in linear(), and multiplied by its row scale and then by `scale`.
  virtual void embed(MatrixView out, const Weight& table, Range vocabulary, float scale) = 0;

  /// Adds row `position` of `table` to each row of the float32 `hidden`.
  virtual void add_positions(MatrixView hidden, MatrixView table) = 0;

  /// `hidden` is float32, and may be `out` itself.
  virtual void normalize(MatrixView out, MatrixView hidden, const Norm& norm) = 0;

  /// Rounds the float32 `in` to the type of `out`.
  virtual void copy(MatrixView out, MatrixView in) = 0;

  /// Copies the row of each chunk's last token.
  virtual void select_last_rows(MatrixView out, MatrixView in) = 0;

  /// `in` has the job's type, and `out` that or float32. A gate is quantised as its weight is.
  virtual void linear(MatrixView out, MatrixView in, const Linear& linear) = 0;

  /// Ends a linear layer that is more than one GEMM, and rounds as linear() does: activation(value), or, if the gate
  /// has a base, activation(gate) * value. The rows of `out` may start anywhere.
  virtual void finish_linear(MatrixView out, const LinearTerms& value, const LinearTerms& gate,
                             Activation activation) = 0;

  /// `qkv` is float32: the local query heads, then keys, then values. Normalises queries and keys in place, rotates
  /// them, rounds queries to the type of `out` and keys and values to the cache's, stores those, and attends to the
  /// cache.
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
