#include "engine/inference/model/families/families.h"

namespace lockstep::families {

ModelConfig gpt2(const ConfigReader& json) {
  if (json.flag("add_cross_attention", false)) json.refuse("add_cross_attention", "decoders without it");
  const int hidden = json.size(json.either("n_embd", "hidden_size"), 768);
  const int heads = read_heads(json, json.either("n_head", "num_attention_heads"), 12, hidden);

  const auto conv1d = [](std::string_view name, int fused_count = 1, int fused_index = 0) {
    return StoredModule{name, true, true, fused_count, fused_index};
  };
  return {
      .layers = read_layers(json, json.either("n_layer", "num_hidden_layers"), 12),
      .hidden_size = hidden,
      .query_heads = heads,
      .kv_heads = heads,
      .head_size = hidden / heads,
      .mlp_size = json.optional_size("n_inner").value_or(4 * hidden),
      .vocabulary = json.size("vocab_size", 50257),
      .max_positions = json.size(json.either("n_positions", "max_position_embeddings"), 1024),
      .norm = NormKind::Layer,
      .norm_epsilon = read_epsilon(json, "layer_norm_epsilon", 1e-5),
      .activation = read_activation(json, "activation_function", "gelu_new"),
      .scale_scores = json.flag("scale_attn_weights", true),
      .scale_scores_by_layer = json.flag("scale_attn_by_inverse_layer_idx", false),
      .tied_head = json.flag("tie_word_embeddings", true),
      .base_prefix = "transformer.",
      .modules =
          {
              {Module::TokenEmbedding, {"wte"}},
              {Module::PositionEmbedding, {"wpe"}},
              {Module::AttentionNorm, {"h.{}.ln_1", true}},
              {Module::Query, conv1d("h.{}.attn.c_attn", 3, 0)},
              {Module::Key, conv1d("h.{}.attn.c_attn", 3, 1)},
              {Module::Value, conv1d("h.{}.attn.c_attn", 3, 2)},
              {Module::AttentionOutput, conv1d("h.{}.attn.c_proj")},
              {Module::MlpNorm, {"h.{}.ln_2", true}},
              {Module::Up, conv1d("h.{}.mlp.c_fc")},
              {Module::Down, conv1d("h.{}.mlp.c_proj")},
              {Module::FinalNorm, {"ln_f", true}},
              {Module::Head, {"lm_head"}},
          },
  };
}

}  // namespace lockstep::families
