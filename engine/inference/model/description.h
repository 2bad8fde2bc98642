#pragma once

#include <filesystem>

#include "engine/api/model_source.h"
#include "engine/inference/checkpoint/binary_file.h"

namespace lockstep {

struct ModelConfig;

enum class WeightSource : uint8_t { Checkpoint, None };

/// Reads a model folder's config and, for WeightSource::Checkpoint, checks that the weight files hold every tensor
/// that the config calls for, in its shape, and no other that bears on the logits. Whatever is wrong is bad input.
/// Of `remote` weight files, only the headers are read.
ModelDescription describe_model(const std::filesystem::path& folder, WeightSource weights,
                                const RemoteFiles& remote = {});

/// The same from the text of a config.json alone, with the formats that it declares.
ModelDescription describe_config(std::string config_json);

/// The config, with all that the weight files have added to it.
ModelConfig config_of(const ModelDescription& model);

}  // namespace lockstep
