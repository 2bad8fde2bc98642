#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig granite(const ConfigReader& json) {
  Transformer net = like_llama(json, read_llama_biases(json));
  read_granite_multipliers(json, net);
  return net.build();
}

}  // namespace lockstep::families
