#pragma once

#include "engine/inference/model/config.h"

namespace lockstep {

class Checkpoint;

/// Whether the config ties the head, but the checkpoint stores one that is no copy of the embedding. As in
/// transformers, that head is then used.
bool stores_untied_head(const Checkpoint& checkpoint, const ModelConfig& config);

/// Refuses, as bad input, a tensor that the config calls for and the checkpoint lacks, and one that would be left out:
/// running without it would give fluent nonsense. Buffers, other heads, vision towers, draft layers, copies and biases
/// of zero may be left out. `config` must already be untied if stores_untied_head(), and have no adapter.
void check_tensors(const Checkpoint& checkpoint, const ModelConfig& config);

}  // namespace lockstep
