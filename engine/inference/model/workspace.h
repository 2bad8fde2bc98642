#pragma once

#include <cstdint>

#include "engine/inference/backend/backend.h"
#include "engine/inference/model/shard.h"

namespace lockstep {

/// The sizes that a job's buffers are made for.
struct Capacity {
  DType type = DType::Float32;
  int context = 0;
  int kv_tokens = 0;
  int sequences = 0;
  int step_tokens = 0;

  int pages() const { return ceil_div(kv_tokens, kPageTokens); }
};

/// An activation that the ranks of a stage compute in slices.
struct SplitBuffer {
  GatherLayout layout;
  void* slots = nullptr;
  int tp_rank = 0;
  MatrixView whole;  ///< Where it is completed, if that needs a place of its own.

  Gather for_rows(int rows) const { return {&layout, slots, rows, tp_rank}; }
};

/// A rank's buffers for the activations of one step, at their largest.
struct Workspace {
  /// Lays the buffers out from `memory`, which may be null to learn `bytes`.
  Workspace(const ModelConfig& config, const Shard& shard, const Capacity& capacity, void* memory);

  MatrixView hidden;     ///< The residual stream, float32.
  MatrixView normed;     ///< `hidden` after the norm of whatever comes next.
  MatrixView last_rows;  ///< Of `normed`, for the head.
  MatrixView narrow;     ///< Of the embedding's width, where that is not the hidden size.
  MatrixView qkv;
  MatrixView rope;
  SplitBuffer embedding;
  SplitBuffer heads;
  SplitBuffer mlp;
  SplitBuffer update;  ///< To `hidden`, from attention and from the MLP.
  SplitBuffer logits;
  void* transfer = nullptr;
  int64_t bytes = 0;
};

/// The KV cache of one of the rank's layers.
int64_t layer_cache_bytes(const ModelConfig& config, const Shard& shard, const Capacity& capacity);

WorkLimits work_limits(const ModelConfig& config, const Shard& shard, const Capacity& capacity);

}  // namespace lockstep
