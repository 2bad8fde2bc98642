#pragma once

#include "engine/inference/model/blocks/block_layout.h"

namespace lockstep {

/// Gated DeltaNet: linear attention, whose heads keep a state of fixed size in place of keys and values.
struct DeltaNetSpec {
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  bool cycles_key_heads = false;  ///< Neighbouring value heads read neighbouring key heads, and not the same one.

  StoredModule query;
  StoredModule key;
  StoredModule value;
  StoredModule gate;
  StoredModule beta;  ///< These two have an output for each value head.
  StoredModule decay;
  StoredModule convolution;  ///< Over all queries, all keys and all values.
  StoredModule decay_logs;   ///< See DeltaNet.
  StoredModule decay_biases;
  NormSpec norm;  ///< RMS, over each head's result and before the gate.
  StoredModule output;

  bool operator==(const DeltaNetSpec&) const = default;
};

/// Refuses sizes that cannot run, as bad input.
void check(const DeltaNetSpec& spec);

std::vector<StoredModule*> matrices_of(DeltaNetSpec& spec);

void lay_out(const DeltaNetSpec& spec, const BlockContext& context, BlockLayout& layout);

}  // namespace lockstep
