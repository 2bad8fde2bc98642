#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/base/error.h"

namespace lockstep {

/// A model keeps its weights in one file, or else in the shards that an index names.
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";

/// The names of the tensors in each shard.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

/// A name that could lead out of the index's folder is bad input.
ShardIndex read_shard_index(const std::filesystem::path& path);

/// The refusal of a model, named by folder or hub name, that has neither of the two files.
Error no_weights(const std::string& model, const std::function<bool(const std::string& file)>& has_file);

}  // namespace lockstep
