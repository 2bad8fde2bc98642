#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig gpt2(const ConfigReader& json) {
  if (json.flag("add_cross_attention", false)) json.refuse("add_cross_attention", "decoders without it");
  const int hidden = json.size(json.either("n_embd", "hidden_size"), 768);
  const int positions = json.size(json.either("n_positions", "max_position_embeddings"), 1024);
  const float epsilon = read_epsilon(json, "layer_norm_epsilon", 1e-5);
  const auto conv1d = [](std::string_view name, FusedRows fused = {}) { return StoredModule{name, true, true, fused}; };

  Transformer net{.layers = read_layers(json, json.either("n_layer", "num_hidden_layers"), 12)};
  net.model = {.hidden_size = hidden, .max_positions = positions, .base_prefix = "transformer.", .layer_prefix = "h."};
  net.model.embedding = {.vocabulary = json.size("vocab_size", 50257),
                         .width = hidden,
                         .tokens = {"wte"},
                         .positions = StoredModule{"wpe"},
                         .position_rows = {0, positions}};
  net.model.head = {.norm = layer_norm("ln_f", epsilon), .tied = json.flag("tie_word_embeddings", true)};

  net.attention_residual.norm = layer_norm("ln_1", epsilon);
  net.attention = read_heads(json, json.either("n_head", "num_attention_heads"), 12, hidden);
  if (!json.flag("scale_attn_weights", true)) net.attention.scale = 1;
  net.attention.scale_by_layer = json.flag("scale_attn_by_inverse_layer_idx", false);
  net.attention.query = conv1d("attn.c_attn", {3 * hidden, 0});
  net.attention.key = conv1d("attn.c_attn", {3 * hidden, hidden});
  net.attention.value = conv1d("attn.c_attn", {3 * hidden, 2 * hidden});
  net.attention.output = conv1d("attn.c_proj");

  net.mlp_residual.norm = layer_norm("ln_2", epsilon);
  net.mlp = {.width = json.optional_size("n_inner").value_or(4 * hidden),
             .activation = read_activation(json, "activation_function", "gelu_new"),
             .up = conv1d("mlp.c_fc"),
             .down = conv1d("mlp.c_proj")};
  return net.build();
}

}  // namespace lockstep::families
