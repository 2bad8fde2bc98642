#pragma once

#include <optional>

#include "engine/api/stored_modules.h"
#include "engine/inference/model/config.h"

namespace lockstep {

class Checkpoint;

/// What drafts for `model`, as a model of its own. For the draft layer that has one layer, and no adapter.
ModelConfig draft_config(const ModelConfig& model, const DraftSource& source);

/// Whether the model's family has a draft layer, and it can run at these sizes.
bool supports_draft_layer(const ModelConfig& model);

/// Nothing unless the checkpoint has all of a draft layer, in a form that can be loaded.
std::optional<DraftSource> find_draft_layer(const Checkpoint& checkpoint, const ModelConfig& model);

}  // namespace lockstep
