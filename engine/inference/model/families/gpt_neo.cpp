#include "engine/inference/model/families/families.h"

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
  const int layers = read_layers(json, json.either("num_layers", "num_hidden_layers"), 24);
  const int hidden = json.size("hidden_size", 2048);
  const int heads = read_heads(json, json.either("num_heads", "num_attention_heads"), 16, hidden);
  return {
      .layers = layers,
      .hidden_size = hidden,
      .query_heads = heads,
      .kv_heads = heads,
      .head_size = hidden / heads,
      .mlp_size = json.optional_size("intermediate_size").value_or(4 * hidden),
      .vocabulary = json.size("vocab_size", 50257),
      .max_positions = json.size("max_position_embeddings", 2048),
      .windows = read_local_layers(json, layers),
      .norm = NormKind::Layer,
      .norm_epsilon = read_epsilon(json, "layer_norm_epsilon", 1e-5),
      .activation = read_activation(json, "activation_function", "gelu_new"),
      .scale_scores = false,
      .tied_head = json.flag("tie_word_embeddings", true),
      .base_prefix = "transformer.",
      .modules =
          {
              {Module::TokenEmbedding, {"wte"}},
              {Module::PositionEmbedding, {"wpe"}},
              {Module::AttentionNorm, {"h.{}.ln_1", true}},
              {Module::Query, {"h.{}.attn.attention.q_proj"}},
              {Module::Key, {"h.{}.attn.attention.k_proj"}},
              {Module::Value, {"h.{}.attn.attention.v_proj"}},
              {Module::AttentionOutput, {"h.{}.attn.attention.out_proj", true}},
              {Module::MlpNorm, {"h.{}.ln_2", true}},
              {Module::Up, {"h.{}.mlp.c_fc", true}},
              {Module::Down, {"h.{}.mlp.c_proj", true}},
              {Module::FinalNorm, {"ln_f", true}},
              {Module::Head, {"lm_head"}},
          },
  };
}

}  // namespace lockstep::families
