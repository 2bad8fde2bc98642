#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig qwen3(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  const float epsilon = read_epsilon(json, "rms_norm_eps", 1e-6);
  Transformer net = like_qwen(json, 128, bias, bias);
  net.attention.query_norm = rms_norm("self_attn.q_norm", epsilon);
  net.attention.key_norm = rms_norm("self_attn.k_norm", epsilon);
  return net.build();
}

}  // namespace lockstep::families
