#pragma once

#include <cstdint>

#include "engine/inference/backend/batch.h"
#include "engine/inference/backend/delta_net.h"
#include "engine/inference/backend/experts.h"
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

  /// For gated experts alone: QuickGelu of a gate that is at most kSwigluLimit, times 1 + the value held within that.
  ClampedSwiglu,
};

inline constexpr float kSwigluLimit = 7;

/// This rank's output rows of a linear layer: activation(W x + b), or, with a gate, activation(G x + g) * (W x + b).
struct Linear {
  Weight weight;
  MatrixView bias;  ///< [1][outputs] float32, or none
  Weight gate;      ///< Like `weight`, or none
  MatrixView gate_bias;
  Activation activation = Activation::None;

  /// Siblings are consecutive calls of Operations::linear() with one input and separate outputs. They may overlap.
  bool precedes_sibling = false;
  bool follows_sibling = false;
};

/// This rank's output rows of some experts. In the weights, scales and biases of `stack`, each expert has `outputs`,
/// padded to kTile. The weights may lie in Backend::allocate_host() memory: only those of chosen experts are read.
struct ExpertLinear {
  Linear stack;
  Range experts;
  int outputs = 0;

  LOCKSTEP_HOST_DEVICE int first_row(int expert) const { return (expert - experts.begin) * round_up(outputs, kTile); }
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

/// How an update joins a residual stream: hidden = (hidden + update_norm(update)) * scale, and normed = norm(hidden).
struct Residual {
  MatrixView hidden;           ///< float32
  const Norm* norm = nullptr;  ///< Without one, `normed` is left alone.
  MatrixView normed;
  const Norm* update_norm = nullptr;  ///< RMS, or none.
  MatrixView scale;                   ///< One float32, or none. Only with an `update_norm`.
  bool restarts = false;              ///< `hidden` counts as zero. Likewise.
};

/// This rank's heads of one layer's causal attention.
struct Attention {
  Range query_heads;  ///< Numbered in the whole model. Query head h reads KV head h / group_size.
  Range kv_heads;
  int group_size = 1;
  int head_size = 0;  ///< Even, up to kMaxNarrowHeadSize, or else kMaxHeadSize.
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

  /// RMS norms over each head, before RoPE. Each applies if it has a weight.
  Norm query_norm;
  Norm key_norm;
  bool normalizes_values = false;  ///< With the key norm's epsilon, and no weight.

  bool has_window_pages = false;  ///< `cache` is laid out by SequenceChunk::window_pages.
  bool only_reads_cache = false;  ///< An earlier layer has filled it, and there are only queries.

  /// [1][local query heads] float32, or none: the score of one more key, whose value is zero.
  MatrixView sinks;

  /// Unless the period is 0, a query is multiplied by 1 + growth * ln(1 + floor(position / period)), after its norm.
  float query_growth = 0;
  int growth_period = 0;

  LOCKSTEP_HOST_DEVICE int first_visible(int position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }
};

inline constexpr int kMaxNarrowHeadSize = 256;
inline constexpr int kMaxHeadSize = 512;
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

  /// `update` has the job's type or float32, and is padded as a GEMM's input is.
  virtual void add_update(MatrixView update, const Residual& residual) = 0;

  /// Rounds the float32 `in` to the type of `out`.
  virtual void copy(MatrixView out, MatrixView in) = 0;

  /// Copies the rows of each chunk's last tokens, as many as get logits.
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

  /// Multiplies each element by the sigmoid of the float32 `gate`'s.
  virtual void apply_gate(MatrixView values, MatrixView gate) = 0;

  /// Takes each chunk through the gated delta rule, token by token, from its state and into its saves.
  virtual void delta_net(MatrixView out, MatrixView in, const DeltaNet& layer) = 0;

  /// Chooses each row's experts by its float32 `logits`, for the two operations below.
  virtual void route(MatrixView logits, const Routing& routing) = 0;

  /// Computes the rows of `out`, one for each pair, whose expert is among the layer's. `in` has a row for each token,
  /// or if it has as many as `out`, for each pair. Both have the job's type.
  virtual void expert_linear(MatrixView out, MatrixView in, const ExpertLinear& layer, const Routing& routing) = 0;

  /// Sets each row to the weighted sum of its pairs' rows, in their order.
  virtual void combine_experts(MatrixView out, MatrixView pairs, const Routing& routing) = 0;

  /// Turns each float32 x into cap * tanh(x / cap).
  virtual void soft_cap(MatrixView logits, float cap) = 0;

  /// Reduces each row of the float32 `logits` for Backend::logit_summaries().
  virtual void reduce_logits(MatrixView logits) = 0;

  /// Starts to copy from Backend::allocate_host() memory, once the operations so far have ended, and lets later ones
  /// run meanwhile. `slot` is below kFetchSlots, and is free again after its await_fetch().
  virtual void fetch(int slot, void* target, const void* source, int64_t bytes) = 0;

  /// Later operations may read what was fetched. A step awaits every fetch that it starts.
  virtual void await_fetch(int slot) = 0;
};

}  // namespace lockstep
