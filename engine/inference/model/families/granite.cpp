#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig granite(const ConfigReader& json) {
  Transformer net = like_llama(json, read_llama_biases(json));
  net.model.embedding.scale = read_multiplier(json, "embedding_multiplier");
  net.attention.scale = read_multiplier(json, "attention_multiplier");  // Even if absent, it replaces 1 / sqrt(size).
  net.attention_residual.update_scale = net.mlp_residual.update_scale = read_multiplier(json, "residual_multiplier");
  net.model.head.logit_scale = 1 / read_multiplier(json, "logits_scaling");
  return net.build();
}

}  // namespace lockstep::families
