#include "engine/checkpoint/weight_files.h"

#include <nlohmann/json.hpp>

#include "engine/base/json.h"

namespace lockstep {
namespace {

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && !name.starts_with('.') && name.find_first_of(std::string_view("/\\\0", 3)) == name.npos;
}

}  // namespace

ShardIndex read_shard_index(const std::filesystem::path& path) {
  const Json index = read_json_file(path);
  const auto files = index.find("weight_map");
  if (files == index.end() || !files->is_object() || files->empty()) {
    throw bad_input("{} is damaged: it has no weight_map.", path.string());
  }
  ShardIndex shards;
  for (const auto& [tensor, file] : files->items()) {
    if (!file.is_string() || !is_plain_file_name(file.get_ref<const std::string&>())) {
      throw bad_input("{} puts tensor {} in {}, which is not a file name in its folder.", path.string(), tensor,
                      dump_json(file));
    }
    shards[file.get<std::string>()].push_back(tensor);
  }
  return shards;
}

Error no_weights(const std::string& model) {
  return bad_input("{} has no weights: there is no model.safetensors or pytorch_model.bin, and no index of shards.",
                   model);
}

}  // namespace lockstep
