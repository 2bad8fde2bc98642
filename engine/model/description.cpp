#include "engine/model/description.h"

#include "engine/base/error.h"
#include "engine/base/model_files.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/model/tensor_table.h"

namespace lockstep {

ModelDescription describe_model(const std::filesystem::path& folder, WeightSource weights) {
  ModelDescription description{.config_json = read_model_file(folder / "config.json", kMaxConfigBytes)};
  const ModelConfig config = parse_model_config(description.config_json);
  if (weights == WeightSource::None) return description;

  const Checkpoint checkpoint(folder);
  const Share everything{.layers = {0, config.layers}, .members = split_evenly(config, 1)};
  for (const LocalTensor& tensor : tensor_table(config, DType::Float32, everything)) {
    for (const TensorPiece& piece : tensor.pieces) find_stored(checkpoint, config, piece);
  }
  // Leaving out layers would give fluent nonsense, not an error.
  const std::string surplus =
      fmt::format(fmt::runtime(config.modules.at(Module::Down).name), config.layers) + ".weight";
  if (checkpoint.find(surplus) != nullptr || checkpoint.find(std::string(config.base_prefix) + surplus) != nullptr) {
    throw bad_input("The checkpoint holds {}, but its config.json has only {} layers.", surplus, config.layers);
  }
  description.stored_type = checkpoint.main_type();
  return description;
}

}  // namespace lockstep
