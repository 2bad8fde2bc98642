#pragma once

#include <optional>

#include "engine/inference/model/blocks/block_layout.h"

namespace lockstep {

/// Causal self-attention with grouped queries.
struct AttentionSpec {
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::optional<double> scale;  ///< Multiplies the scores. The default is 1 / sqrt(head_size).
  bool scale_by_layer = false;  ///< The scale is also divided by the layer's number, counted from 1.
  int window = 0;               ///< A query sees this many positions, its own included. 0 for all.
  std::optional<RopeConfig> rope;

  StoredModule query;
  StoredModule key;
  StoredModule value;
  StoredModule output;
  std::optional<NormSpec> query_norm;  ///< RMS norms over each head.
  std::optional<NormSpec> key_norm;
  bool normalizes_values = false;     ///< With the key norm's epsilon.
  std::optional<StoredModule> gate;   ///< Its sigmoid multiplies the heads' results.
  std::optional<StoredModule> sinks;  ///< See Attention, also for these two.
  float query_growth = 0;
  int growth_period = 0;

  /// It has only queries, and reads the keys and values of the last layer before it that has some and the same window.
  bool borrows_cache = false;

  bool operator==(const AttentionSpec&) const = default;
};

/// Refuses sizes that cannot run, as bad input.
void check(const AttentionSpec& spec);

std::vector<StoredModule*> matrices_of(AttentionSpec& spec);

void lay_out(const AttentionSpec& spec, const BlockContext& context, BlockLayout& layout);

}  // namespace lockstep
