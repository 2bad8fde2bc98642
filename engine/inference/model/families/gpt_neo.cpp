#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {
namespace {

std::vector<int> read_local_layers(const ConfigReader& json, int layers) {
  // The second key is the first one written out.
  const char* key = json.either("attention_types", "attention_layers");
  std::vector<std::string> kinds = json.has("attention_types") ? json.repeated_texts(key) : json.texts(key);
  for (int layer = 0; layer < layers && !json.has(key); ++layer) {
    kinds.emplace_back(layer % 2 == 0 ? "global" : "local");
  }
  std::vector<int> windows;
  for (const std::string& kind : kinds) {
    if (kind != "global" && kind != "local") json.refuse(key, "global and local");
    windows.push_back(kind == "local" ? json.size("window_size", 256) : 0);
  }
  return windows;
}

}  // namespace

ModelConfig gpt_neo(const ConfigReader& json) {
  const int hidden = json.size("hidden_size", 2048);
  const int positions = json.size("max_position_embeddings", 2048);
  const float epsilon = read_epsilon(json, "layer_norm_epsilon", 1e-5);

  Transformer net{.layers = read_layers(json, json.either("num_layers", "num_hidden_layers"), 24)};
  net.model = {.hidden_size = hidden, .max_positions = positions, .base_prefix = "transformer.", .layer_prefix = "h."};
  net.model.embedding = {.vocabulary = json.size("vocab_size", 50257),
                         .width = hidden,
                         .tokens = {"wte"},
                         .positions = StoredModule{"wpe"},
                         .position_rows = {0, positions}};
  net.model.head = {.norm = layer_norm("ln_f", epsilon), .tied = json.flag("tie_word_embeddings", true)};

  net.attention_residual.norm = layer_norm("ln_1", epsilon);
  net.attention = read_heads(json, json.either("num_heads", "num_attention_heads"), 16, hidden);
  net.attention.scale = 1;
  net.attention.query = {"attn.attention.q_proj"};
  net.attention.key = {"attn.attention.k_proj"};
  net.attention.value = {"attn.attention.v_proj"};
  net.attention.output = {"attn.attention.out_proj", true};
  net.windows = read_local_layers(json, net.layers);

  net.mlp_residual.norm = layer_norm("ln_2", epsilon);
  net.mlp = {.width = json.optional_size("intermediate_size").value_or(4 * hidden),
             .activation = read_activation(json, "activation_function", "gelu_new"),
             .up = {"mlp.c_fc", true},
             .down = {"mlp.c_proj", true}};
  return net.build();
}

}  // namespace lockstep::families
