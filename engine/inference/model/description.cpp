#include "engine/inference/model/description.h"

#include "engine/base/error.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/model/matrices.h"
#include "engine/inference/model/weights/checkpoint_match.h"
#include "engine/inference/model/weights/stored_tensors.h"

namespace lockstep {
namespace {

ModelDescription describe(std::string config_json, const std::filesystem::path& folder, WeightSource weights,
                          const RemoteFiles& remote) {
  ModelDescription description{.config_json = std::move(config_json)};
  const ModelConfig config = parse_model_config(description.config_json);
  if (weights == WeightSource::None) return description;

  const Checkpoint checkpoint(folder, remote);
  description.stored_type = checkpoint.main_type();
  description.untied_head = stores_untied_head(checkpoint, config);
  const ModelConfig untied = config_of(description);
  check_tensors(checkpoint, untied);
  description.quantised_modules = find_quantised_modules(checkpoint, untied);
  return description;
}

}  // namespace

ModelDescription describe_model(const std::filesystem::path& folder, WeightSource weights, const RemoteFiles& remote) {
  std::string config_json = read_model_config(folder);
  try {
    return describe(std::move(config_json), folder, weights, remote);
  } catch (const Error& error) {
    if (!gguf::is_gguf(folder) || std::string_view(error.what()).find("config.json") == std::string_view::npos) throw;
    throw bad_input("Cannot use {}, whose metadata stands for config.json. {}", folder.string(), error.what());
  }
}

ModelConfig config_of(const ModelDescription& model) {
  ModelConfig config = parse_model_config(model.config_json, model.untied_head);
  describe_matrices(config, model.quantised_modules, model.adapted_modules);
  return config;
}

}  // namespace lockstep
