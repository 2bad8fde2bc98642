#pragma once

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/runtime/step_state.h"

namespace lockstep::cuda {

/// The operands of Operations::attention.
struct AttentionCall {
  StepView step;
  MatrixView out;
  MatrixView qkv;
  Attention layer;
  float* prefix_results;  ///< [decode row][query head][kv_split_result_floats], from the tiles of shared prefixes.
};

/// Where the blocks that share a decoding sequence's keys meet.
struct KvSplitScratch {
  float* results;  ///< [sequence][query head][split][kv_split_result_floats]
  int* arrivals;   ///< [sequence][query head]; zero between kernels.
  int max_splits;
};

/// Applies the layer's norms and the queries' growth, in place, if it has any.
void prepare_heads(Stream& stream, const AttentionCall& call);

/// Rotates the keys of the step's page runs, and stores keys and values.
void store_in_cache(Stream& stream, const AttentionCall& call, int slots);

/// For float32 models: every row, after store_in_cache.
void attention_float32(Stream& stream, const AttentionCall& call);

/// For 16-bit models: the step's tiles, after store_in_cache.
void attention_prefill(Stream& stream, const AttentionCall& call, int tiles);
void attention_prefill_sm90(Stream& stream, const AttentionCall& call, int tiles);

/// For 16-bit models: the step's decode rows, after its tiles. It stores their keys and values unless they are
/// `stored`.
void attention_decode(Stream& stream, const AttentionCall& call, int slots, const KvSplitScratch& scratch, bool stored);

}  // namespace lockstep::cuda
