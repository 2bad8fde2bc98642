#include "engine/inference/model/description.h"

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/weights/checkpoint_match.h"
#include "engine/os/model_files.h"

namespace lockstep {

ModelDescription describe_model(const std::filesystem::path& folder, WeightSource weights) {
  ModelDescription description{.config_json = read_model_file(folder / "config.json", kMaxConfigBytes)};
  const ModelConfig config = parse_model_config(description.config_json);
  if (weights == WeightSource::None) return description;

  const Checkpoint checkpoint(folder);
  description.stored_type = checkpoint.main_type();
  description.untied_head = stores_untied_head(checkpoint, config);
  check_tensors(checkpoint, parse_model_config(description.config_json, description.untied_head));
  return description;
}

}  // namespace lockstep
