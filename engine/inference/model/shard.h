#pragma once

#include <span>
#include <vector>

#include "engine/inference/model/config.h"

namespace lockstep {

/// The output rows that one rank computes. Any of them may be empty.
struct ShardRanges {
  Range query_heads;
  Range kv_heads;  ///< All that its query heads read, so neighbours may both hold one.
  Range hidden;
  Range mlp;
  Range vocabulary;
};

/// One rank's part of a model: its stage's layers, and how the stage's ranks split each of them.
struct Shard {
  Range layers;
  int stage = 0;
  int tp_rank = 0;  ///< The rank's place in its stage.
  std::vector<ShardRanges> ranges;
  bool int8_weights = false;  ///< For the layers' matrices.
  int offloaded_layers = 0;   ///< Their matrices lie in host memory.

  const ShardRanges& own() const { return ranges[tp_rank]; }
  bool starts_model() const { return layers.begin == 0; }
  bool ends_model(const ModelConfig& config) const { return layers.end == config.layers; }

  /// Offloaded layers are spread evenly, each after the resident ones whose work its copy overlaps.
  bool offloads(int layer) const {
    const auto among_first = [&](int count) { return int64_t{count} * offloaded_layers / layers.size(); };
    return among_first(layer - layers.begin + 1) > among_first(layer - layers.begin);
  }
};

/// Splits every layer in proportion to the ranks' `portions`, as nearly as whole heads and whole tiles allow.
std::vector<ShardRanges> split_by_portions(const ModelConfig& config, std::span<const int> portions);

std::vector<ShardRanges> split_evenly(const ModelConfig& config, int ranks);

}  // namespace lockstep
