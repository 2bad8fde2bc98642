#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {
namespace {

/// The limits keep it and its inverse far from 0 and from infinity in float32.
float read_multiplier(const ConfigReader& json, const char* key) {
  const double multiplier = json.number(key, 1);
  if (multiplier < 1e-6 || multiplier > 1e6) json.refuse(key, "values from 1e-6 to 1e6");
  return static_cast<float>(multiplier);
}

}  // namespace

ModelConfig granite(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  Transformer net = like_llama(json, {.qkv_bias = bias, .output_bias = bias, .mlp_bias = json.flag("mlp_bias", false)});
  net.model.embedding.scale = read_multiplier(json, "embedding_multiplier");
  net.attention.scale = read_multiplier(json, "attention_multiplier");  // Even if absent, it replaces 1 / sqrt(size).
  net.attention_residual.update_scale = net.mlp_residual.update_scale = read_multiplier(json, "residual_multiplier");
  net.model.head.logit_scale = 1 / read_multiplier(json, "logits_scaling");
  return net.build();
}

}  // namespace lockstep::families
