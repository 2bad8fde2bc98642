#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig gptj(const ConfigReader& json) {
  const int hidden = json.size(json.either("n_embd", "hidden_size"), 4096);
  const float epsilon = read_epsilon(json, "layer_norm_epsilon", 1e-5);

  Transformer net{.layers = read_layers(json, json.either("n_layer", "num_hidden_layers"), 28)};
  net.model.hidden_size = hidden;
  net.model.max_positions = json.size(json.either("n_positions", "max_position_embeddings"), 2048);
  net.model.base_prefix = "transformer.";
  net.model.layer_prefix = "h.";
  net.model.embedding = {.vocabulary = json.size("vocab_size", 50400), .width = hidden, .tokens = {"wte"}};
  net.model.head = {.norm = layer_norm("ln_f", epsilon),
                    .tied = json.flag("tie_word_embeddings", false),
                    .module = {"lm_head", true}};

  net.attention_residual.norm = layer_norm("ln_1", epsilon);
  net.attention = read_heads(json, json.either("n_head", "num_attention_heads"), 16, hidden);
  const int rotated = json.size("rotary_dim", 64);
  if (json.is_unset("rotary_dim") || rotated % 2 != 0 || rotated > net.attention.head_size) {
    json.refuse("rotary_dim", "even numbers up to the head size");
  }
  net.attention.rope = RopeConfig{.size = rotated, .interleaved = true};
  net.attention.query = {"attn.q_proj"};
  net.attention.key = {"attn.k_proj"};
  net.attention.value = {"attn.v_proj"};
  net.attention.output = {"attn.out_proj"};

  net.mlp_residual.placement = NormPlacement::Parallel;
  net.mlp = {.width = json.optional_size("n_inner").value_or(4 * hidden),
             .activation = read_activation(json, "activation_function", "gelu_new"),
             .up = {"mlp.fc_in", true},
             .down = {"mlp.fc_out", true}};
  return net.build();
}

}  // namespace lockstep::families
