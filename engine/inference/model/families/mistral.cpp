#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig mistral(const ConfigReader& json) {
  Transformer net = like_llama(json, {.kv_heads = 8, .mlp_size = 14336, .max_positions = 131072});
  net.windows = read_windows(json, net.layers, 0);
  return net.build();
}

}  // namespace lockstep::families
