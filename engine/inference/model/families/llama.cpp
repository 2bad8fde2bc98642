
#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig llama(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  return like_llama(json, {.qkv_bias = bias, .output_bias = bias, .mlp_bias = json.flag("mlp_bias", false)}).build();
}

}  // namespace lockstep::families
