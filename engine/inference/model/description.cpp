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
}

/// What config.json alone says of the formats.
std::vector<QuantisedModule> declared_modules(const ModelConfig& config) {
  std::vector<QuantisedModule> modules;
  if (!config.declared_expert_format) return modules;
  for (const Matrix& matrix : list_matrices(config)) {
    if (matrix.experts > 0)
      add_layer(modules, {std::string(matrix.module), {}, config.declared_expert_format}, matrix.layer);
  }
  return modules;
}

}  // namespace

ModelDescription describe_model(const std::filesystem::path& folder, WeightSource weights, const RemoteFiles& remote) {
  ModelDescription description{.config_json = read_model_config(folder)};
  const ModelConfig config = naming_config(folder, [&] { return parse_model_config(description.config_json); });
  if (weights == WeightSource::None) {
    description.quantised_modules = declared_modules(config);
    return description;
  }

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
