#include "engine/inference/model/families/common/gemma.h"

#include <cmath>

namespace lockstep::families {

Transformer like_gemma(const ConfigReader& json, int vocabulary, int layers) {
  const bool bias = json.flag("attention_bias", false);
  Transformer net = like_llama(json, {.kv_heads = 4,
                                      .head_size = 256,
                                      .mlp_size = 9216,
                                      .vocabulary = vocabulary,
                                      .max_positions = 131072,
                                      .qkv_bias = bias,
                                      .output_bias = bias,
                                      .hidden_size = 2304,
                                      .heads = 8,
                                      .layers = layers,
                                      .ties_head = true,
                                      .rope = std::nullopt});
  net.model.embedding.scale = std::sqrt(static_cast<float>(net.model.hidden_size));
  net.model.embedding.rounds_scale = true;
  if (json.has("final_logit_softcapping")) net.model.head.soft_cap = read_multiplier(json, "final_logit_softcapping");
  if (json.has("attn_logit_softcapping")) json.refuse("attn_logit_softcapping", "attention without a cap");
  net.add_head_norms();
  net.attention_residual.update_norm = rms_norm("post_attention_layernorm", net.epsilon);
  net.mlp_residual.norm = rms_norm("pre_feedforward_layernorm", net.epsilon);
  net.mlp_residual.update_norm = rms_norm("post_feedforward_layernorm", net.epsilon);
  net.mlp.activation = read_activation(json, "hidden_activation", "gelu_pytorch_tanh");
  return net;
}

std::optional<ConfigReader> find_layer_rope(const ConfigReader& json, bool slides) {
  const std::optional<ConfigReader> all = json.section("rope_parameters");
  if (!all) return std::nullopt;
  if (all->has("rope_theta") || all->has("rope_type")) json.refuse("rope_parameters", "a set for each type of layer");
  return all->section(slides ? "sliding_attention" : "full_attention");
}

}  // namespace lockstep::families
