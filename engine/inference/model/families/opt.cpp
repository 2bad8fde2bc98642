#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig opt(const ConfigReader& json) {
  constexpr float kEpsilon = 1e-5F;
  constexpr int kFirstPositionRow = 2;
  if (!json.flag("layer_norm_elementwise_affine", true)) json.refuse("layer_norm_elementwise_affine", "true");
  const int hidden = json.size("hidden_size", 768);
  const int positions = json.size("max_position_embeddings", 2048);
  const bool bias = json.flag("enable_bias", true);
  const NormPlacement placement = json.flag("do_layer_norm_before", true) ? NormPlacement::Pre : NormPlacement::Post;

  Transformer net{.layers = read_layers(json, "num_hidden_layers", 12)};
  net.model = {
      .hidden_size = hidden, .max_positions = positions, .base_prefix = "model.", .layer_prefix = "decoder.layers."};
  net.model.embedding = {.vocabulary = json.size("vocab_size", 50272),
                         .width = json.optional_size("word_embed_proj_dim").value_or(hidden),
                         .tokens = {"decoder.embed_tokens"},
                         .positions = StoredModule{"decoder.embed_positions"},
                         .position_rows = Range{0, positions}.shifted(kFirstPositionRow)};
  net.model.head.tied = json.flag("tie_word_embeddings", true);
  if (placement == NormPlacement::Pre && !json.flag("_remove_final_layer_norm", false)) {
    net.model.head.norm = layer_norm("decoder.final_layer_norm", kEpsilon);
  }
  if (net.model.embedding.width != hidden) {
    net.model.embedding.projection = StoredModule{"decoder.project_in"};
    net.model.head.projection = StoredModule{"decoder.project_out"};
  }

  net.attention_residual = {layer_norm("self_attn_layer_norm", kEpsilon), placement};
  net.attention = read_heads(json, "num_attention_heads", 12, hidden);
  net.attention.query = {"self_attn.q_proj", bias};
  net.attention.key = {"self_attn.k_proj", bias};
  net.attention.value = {"self_attn.v_proj", bias};
  net.attention.output = {"self_attn.out_proj", bias};

  net.mlp_residual = {layer_norm("final_layer_norm", kEpsilon), placement};
  net.mlp = {.width = json.size("ffn_dim", 3072),
             .activation = read_activation(json, "activation_function", "relu"),
             .up = {"fc1", bias},
             .down = {"fc2", bias}};
  return net.build();
}

}  // namespace lockstep::families
