#include "engine/inference/model/families/families.h"

namespace lockstep::families {

ModelConfig opt(const ConfigReader& json) {
  if (!json.flag("layer_norm_elementwise_affine", true)) json.refuse("layer_norm_elementwise_affine", "true");
  const int hidden = json.size("hidden_size", 768);
  const int heads = read_heads(json, "num_attention_heads", 12, hidden);
  const bool bias = json.flag("enable_bias", true);
  ModelConfig config{
      .layers = read_layers(json, "num_hidden_layers", 12),
      .hidden_size = hidden,
      .query_heads = heads,
      .kv_heads = heads,
      .head_size = hidden / heads,
      .mlp_size = json.size("ffn_dim", 3072),
      .vocabulary = json.size("vocab_size", 50272),
      .max_positions = json.size("max_position_embeddings", 2048),
      .position_offset = 2,
      .norm_placement = json.flag("do_layer_norm_before", true) ? NormPlacement::Pre : NormPlacement::Post,
      .norm = NormKind::Layer,
      .norm_epsilon = 1e-5F,
      .activation = read_activation(json, "activation_function", "relu"),
      .tied_head = json.flag("tie_word_embeddings", true),
      .base_prefix = "model.",
      .modules =
          {
              {Module::TokenEmbedding, {"decoder.embed_tokens"}},
              {Module::PositionEmbedding, {"decoder.embed_positions"}},
              {Module::AttentionNorm, {"decoder.layers.{}.self_attn_layer_norm", true}},
              {Module::Query, {"decoder.layers.{}.self_attn.q_proj", bias}},
              {Module::Key, {"decoder.layers.{}.self_attn.k_proj", bias}},
              {Module::Value, {"decoder.layers.{}.self_attn.v_proj", bias}},
              {Module::AttentionOutput, {"decoder.layers.{}.self_attn.out_proj", bias}},
              {Module::MlpNorm, {"decoder.layers.{}.final_layer_norm", true}},
              {Module::Up, {"decoder.layers.{}.fc1", bias}},
              {Module::Down, {"decoder.layers.{}.fc2", bias}},
              {Module::Head, {"lm_head"}},
          },
  };
  if (config.norm_placement == NormPlacement::Pre && !json.flag("_remove_final_layer_norm", false)) {
    config.modules[Module::FinalNorm] = {"decoder.final_layer_norm", true};
  }
  if (const int embedding = json.optional_size("word_embed_proj_dim").value_or(hidden); embedding != hidden) {
    config.narrow_embedding = embedding;
    config.modules[Module::ProjectIn] = {"decoder.project_in"};
    config.modules[Module::ProjectOut] = {"decoder.project_out"};
  }
  return config;
}

}  // namespace lockstep::families
