#include "engine/inference/model/families/families.h"

namespace lockstep::families {

ModelConfig mistral(const ConfigReader& json) {
  ModelConfig config = like_llama(json, {.kv_heads = 8, .mlp_size = 14336, .max_positions = 131072});
  config.windows = read_windows(json, config.layers, 0);
  return config;
}

}  // namespace lockstep::families
