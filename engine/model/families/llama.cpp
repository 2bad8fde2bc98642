#include "engine/model/families/families.h"

namespace lockstep::families {

ModelConfig llama(const ConfigReader& json) {
  const int hidden = json.size("hidden_size", 4096);
  const int heads = json.size("num_attention_heads", 32);
  const bool attention_bias = json.flag("attention_bias", false);
  const bool mlp_bias = json.flag("mlp_bias", false);
  return {
      .layers = json.size("num_hidden_layers", 32),
      .hidden_size = hidden,
      .query_heads = heads,
      .kv_heads = json.size("num_key_value_heads", heads),
      .head_size = json.size("head_dim", hidden / heads),
      .mlp_size = json.size("intermediate_size", 11008),
      .vocabulary = json.size("vocab_size", 32000),
      .max_positions = json.size("max_position_embeddings", 2048),
      .norm = NormKind::Rms,
      .norm_epsilon = static_cast<float>(json.number("rms_norm_eps", 1e-6)),
      .activation = read_activation(json, "hidden_act", "silu"),
      .rotary = read_rotary(json),
      .tied_head = json.flag("tie_word_embeddings", false),
      .base_prefix = "model.",
      .modules =
          {
              {Module::TokenEmbedding, {"embed_tokens"}},
              {Module::AttentionNorm, {"layers.{}.input_layernorm"}},
              {Module::Query, {"layers.{}.self_attn.q_proj", attention_bias}},
              {Module::Key, {"layers.{}.self_attn.k_proj", attention_bias}},
              {Module::Value, {"layers.{}.self_attn.v_proj", attention_bias}},
              {Module::AttentionOutput, {"layers.{}.self_attn.o_proj", attention_bias}},
              {Module::MlpNorm, {"layers.{}.post_attention_layernorm"}},
              {Module::Gate, {"layers.{}.mlp.gate_proj", mlp_bias}},
              {Module::Up, {"layers.{}.mlp.up_proj", mlp_bias}},
              {Module::Down, {"layers.{}.mlp.down_proj", mlp_bias}},
              {Module::FinalNorm, {"norm"}},
              {Module::Head, {"lm_head"}},
          },
  };
}

}  // namespace lockstep::families
