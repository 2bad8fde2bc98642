#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig qwen3(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  Transformer net = like_qwen(json, 128, bias, bias);
  net.add_head_norms();
  return net.build();
}

}  // namespace lockstep::families
