#include "engine/inference/model/families/families.h"

namespace lockstep::families {

ModelConfig gptj(const ConfigReader& json) {
  const int hidden = json.size(json.either("n_embd", "hidden_size"), 4096);
  const int heads = read_heads(json, json.either("n_head", "num_attention_heads"), 16, hidden);
  const int turned = json.size("rotary_dim", 64);
  if (json.is_unset("rotary_dim") || turned % 2 != 0 || turned > hidden / heads) {
    json.refuse("rotary_dim", "even numbers up to the head size");
  }
  return {
      .layers = read_layers(json, json.either("n_layer", "num_hidden_layers"), 28),
      .hidden_size = hidden,
      .query_heads = heads,
      .kv_heads = heads,
      .head_size = hidden / heads,
      .mlp_size = json.optional_size("n_inner").value_or(4 * hidden),
      .vocabulary = json.size("vocab_size", 50400),
      .max_positions = json.size(json.either("n_positions", "max_position_embeddings"), 2048),
      .norm_placement = NormPlacement::Parallel,
      .norm = NormKind::Layer,
      .norm_epsilon = read_epsilon(json, "layer_norm_epsilon", 1e-5),
      .activation = read_activation(json, "activation_function", "gelu_new"),
      .rope = RopeConfig{.size = turned, .interleaved = true},
      .tied_head = json.flag("tie_word_embeddings", false),
      .base_prefix = "transformer.",
      .modules =
          {
              {Module::TokenEmbedding, {"wte"}},
              {Module::AttentionNorm, {"h.{}.ln_1", true}},
              {Module::Query, {"h.{}.attn.q_proj"}},
              {Module::Key, {"h.{}.attn.k_proj"}},
              {Module::Value, {"h.{}.attn.v_proj"}},
              {Module::AttentionOutput, {"h.{}.attn.out_proj"}},
              {Module::Up, {"h.{}.mlp.fc_in", true}},
              {Module::Down, {"h.{}.mlp.fc_out", true}},
              {Module::FinalNorm, {"ln_f", true}},
              {Module::Head, {"lm_head", true}},
          },
  };
}

}  // namespace lockstep::families
