#include "engine/inference/model/description.h"

#include "engine/base/error.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/model/draft_config.h"
#include "engine/inference/model/matrices.h"
#include "engine/inference/model/weights/checkpoint_match.h"
#include "engine/inference/model/weights/stored_tensors.h"

namespace lockstep {
namespace {

/// Runs a step whose refusals speak of config.json, which a GGUF model does not have.
template <typename Step>
auto naming_config(const std::filesystem::path& model, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    if (!gguf::is_gguf(model) || error.kind() != ErrorKind::BadInput) throw;
    throw bad_input("Cannot use {}, whose metadata stands for config.json. {}", model.string(), error.what());
  }
}

void describe_weights(const Checkpoint& checkpoint, const ModelConfig& config, ModelDescription& description) {
  description.stored_type = checkpoint.main_type();
  description.untied_head = stores_untied_head(checkpoint, config);
  const ModelConfig untied = config_of(description);
  check_tensors(checkpoint, untied);
  description.quantised_modules = find_quantised_modules(checkpoint, untied);
  description.draft = find_draft_layer(checkpoint, untied);
}

}  // namespace

ModelDescription describe_config(std::string config_json) {
  const ModelConfig config = parse_model_config(config_json);
  ModelDescription description{.config_json = std::move(config_json)};
  if (supports_draft_layer(config) && config.draft_layer.value().is_declared) description.draft.emplace();
  if (!config.declared_expert_format) return description;
  for (const Matrix& matrix : list_matrices(config)) {
    if (matrix.experts == 0) continue;
    add_layer(description.quantised_modules, {std::string(matrix.module), {}, config.declared_expert_format},
              matrix.layer);
  }
  return description;
}

ModelDescription describe_model(const std::filesystem::path& folder, WeightSource weights, const RemoteFiles& remote) {
  std::string config_json = read_model_config(folder);
  if (weights == WeightSource::None) return naming_config(folder, [&] { return describe_config(config_json); });

  ModelDescription description{.config_json = std::move(config_json)};
  const ModelConfig config = naming_config(folder, [&] { return parse_model_config(description.config_json); });
  const Checkpoint checkpoint(folder, remote);
  naming_config(folder, [&] { describe_weights(checkpoint, config, description); });
  return description;
}

ModelConfig config_of(const ModelDescription& model) {
  ModelConfig config = parse_model_config(model.config_json, model.untied_head);
  describe_matrices(config, model.quantised_modules, model.adapted_modules);
  return config;
}

}  // namespace lockstep
