#include "engine/inference/model/families/families.h"

namespace lockstep::families {

ModelConfig like_llama(const ConfigReader& json, const LlamaVariant& variant) {
  const int hidden = json.size("hidden_size", 4096);
  const int heads = json.size("num_attention_heads", 32);
  // An absent key has the family's default, but an unset one means a KV head for each query head.
  const int kv_heads = json.is_unset("num_key_value_heads") ? heads : variant.kv_heads.value_or(heads);
  ModelConfig config{
      .layers = read_layers(json, "num_hidden_layers", 32),
      .hidden_size = hidden,
      .query_heads = heads,
      .kv_heads = json.has("num_key_value_heads") ? json.size("num_key_value_heads") : kv_heads,
      .head_size = json.optional_size("head_dim").value_or(variant.head_size.value_or(hidden / heads)),
      .mlp_size = json.size("intermediate_size", variant.mlp_size),
      .vocabulary = json.size("vocab_size", variant.vocabulary),
      .max_positions = json.size("max_position_embeddings", variant.max_positions),
      .norm = NormKind::Rms,
      .norm_epsilon = read_epsilon(json, "rms_norm_eps", 1e-6),
      .activation = read_activation(json, "hidden_act", "silu"),
      .tied_head = json.flag("tie_word_embeddings", false),
      .base_prefix = "model.",
      .modules =
          {
              {Module::TokenEmbedding, {"embed_tokens"}},
              {Module::AttentionNorm, {"layers.{}.input_layernorm"}},
              {Module::Query, {"layers.{}.self_attn.q_proj", variant.qkv_bias}},
              {Module::Key, {"layers.{}.self_attn.k_proj", variant.qkv_bias}},
              {Module::Value, {"layers.{}.self_attn.v_proj", variant.qkv_bias}},
              {Module::AttentionOutput, {"layers.{}.self_attn.o_proj", variant.output_bias}},
              {Module::MlpNorm, {"layers.{}.post_attention_layernorm"}},
              {Module::Gate, {"layers.{}.mlp.gate_proj", variant.mlp_bias}},
              {Module::Up, {"layers.{}.mlp.up_proj", variant.mlp_bias}},
              {Module::Down, {"layers.{}.mlp.down_proj", variant.mlp_bias}},
              {Module::FinalNorm, {"norm"}},
              {Module::Head, {"lm_head"}},
          },
  };
  read_rotary(json, config);
  return config;
}

ModelConfig llama(const ConfigReader& json) {
  const bool attention_bias = json.flag("attention_bias", false);
  return like_llama(
      json, {.qkv_bias = attention_bias, .output_bias = attention_bias, .mlp_bias = json.flag("mlp_bias", false)});
}

}  // namespace lockstep::families
