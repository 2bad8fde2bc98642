#pragma once

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/runtime/step_state.h"

namespace lockstep::cuda {

/// The operands of Operations::attend.
struct AttentionCall {
  StepView step;
  MatrixView out;
  MatrixView qkv;
  Attention layer;
};

/// Where the blocks that share a decoding sequence's keys meet.
struct SpanScratch {
  float* results;  ///< [sequence][query head][span][span_result_floats]
  int* arrivals;   ///< [sequence][query head]; zero between kernels.
  int max_spans;
};

/// Applies the layer's norms to queries and keys, in place.
void normalize_heads(Stream& stream, const AttentionCall& call);

/// Turns every row's keys, and stores keys and values.
void store_in_cache(Stream& stream, const AttentionCall& call);

/// For float32 models: every row, after store_in_cache.
void attend_float(Stream& stream, const AttentionCall& call);

/// For 16-bit models: the step's tiles, after store_in_cache.
void attend_prefill(Stream& stream, const AttentionCall& call, int tiles);
void attend_prefill_on_hopper(Stream& stream, const AttentionCall& call, int tiles);

/// For 16-bit models: the step's decode rows, whose keys and values it stores itself unless they are `stored`.
void attend_decode(Stream& stream, const AttentionCall& call, int slots, const SpanScratch& scratch, bool stored);

}  // namespace lockstep::cuda
