#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/inference/checkpoint/safetensors.h"
#include "engine/inference/checkpoint/torch_file.h"

namespace lockstep {

/// A model keeps its weights in one file, or else in the shards that an index names.
struct WeightLayout {
  const char* file;
  bool is_index;
  std::vector<StoredTensor> (*list_tensors)(const BinaryFile&);
};

/// The first whose file is there counts, as in transformers.
inline constexpr auto kWeightLayouts =
    std::to_array<WeightLayout>({{"model.safetensors", false, list_safetensors},
                                 {"model.safetensors.index.json", true, list_safetensors},
                                 {"pytorch_model.bin", false, list_torch_tensors},
                                 {"pytorch_model.bin.index.json", true, list_torch_tensors}});

/// The names of the tensors in each shard.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

/// A name that could lead out of the index's folder is bad input.
ShardIndex read_shard_index(const std::filesystem::path& path);

/// The refusal of a model, named by folder or hub name, that has none of the layouts.
Error no_weights(const std::string& model);

}  // namespace lockstep
