#include "engine/inference/checkpoint/weight_files.h"

#include <algorithm>
#include <climits>

#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/base/json.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

constexpr size_t kMaxIndexBytes = size_t{16} << 20;
constexpr size_t kMaxShards = 4096;

bool is_plain_file_name(std::string_view name) {
  const auto is_forbidden = [](char byte) { return byte == '/' || byte == '\\' || is_control_byte(byte); };
  return !name.empty() && name.size() <= NAME_MAX && !name.starts_with('.') && std::ranges::none_of(name, is_forbidden);
}

}  // namespace

ShardIndex read_shard_index(const std::filesystem::path& path) {
  const Json index = parse_json(read_model_file(path, kMaxIndexBytes), path.string());
  const auto files = index.find("weight_map");
  if (files == index.end() || !files->is_object() || files->empty()) {
    throw bad_input("{} is damaged: it has no weight_map.", path.string());
  }
  ShardIndex shards;
  for (const auto& [tensor, file] : files->items()) {
    if (!file.is_string() || !is_plain_file_name(file.get_ref<const std::string&>())) {
      throw bad_input("{} puts tensor {} in {}, which is not a file name in its folder.", path.string(),
                      excerpt(tensor), excerpt(dump_json(file)));
    }
    shards[file.get<std::string>()].push_back(tensor);
    if (shards.size() > kMaxShards) throw bad_input("{} names more than {} files.", path.string(), kMaxShards);
  }
  return shards;
}

Error no_weights(const std::string& model) {
  return bad_input("{} has no weights: there is no model.safetensors or pytorch_model.bin, and no index of shards.",
                   model);
}

}  // namespace lockstep
