#pragma once

#include <filesystem>

#include "engine/api/model_source.h"

namespace lockstep {

enum class WeightSource : uint8_t { Checkpoint, None };

/// Reads a model folder's config and, for WeightSource::Checkpoint, checks that the weight files hold every tensor
/// that the config calls for, in its shape, and no other that bears on the logits. Whatever is wrong is bad input.
ModelDescription describe_model(const std::filesystem::path& folder, WeightSource weights);

}  // namespace lockstep
