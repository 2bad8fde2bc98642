#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/base/dtype.h"

namespace lockstep {

/// All that planning needs to know of a model. A host makes it, so the controller needs no copy of the model.
struct ModelDescription {
  std::string config_json;
  std::optional<DType> stored_type;  ///< Of the weights, if they were looked at.
  bool untied_head = false;          ///< The config ties the head, but the weights have one that differs.
};

enum class WeightSource : uint8_t { Checkpoint, None };

/// Reads a model folder's config and, for WeightSource::Checkpoint, checks that the weight files hold every tensor
/// that the config calls for, in its shape, and no other that bears on the logits. Whatever is wrong is bad input.
ModelDescription describe_model(const std::filesystem::path& folder, WeightSource weights);

}  // namespace lockstep
