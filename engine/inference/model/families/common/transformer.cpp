#include "engine/base/error.h"
#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig Transformer::build() const {
  if (!windows.empty() && std::ssize(windows) != layers) {
    throw bad_input("config.json gives the kind of attention for {} layers, and has {}.", windows.size(), layers);
  }
  ModelConfig config = model;
  AttentionSpec own = attention;
  for (int layer = 0; layer < layers; ++layer) {
    if (!windows.empty()) own.window = windows[layer];
    config.layers.push_back({{own, attention_residual}, {mlp, mlp_residual}});
  }
  return config;
}

LlamaVariant read_llama_biases(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  return {.qkv_bias = bias, .output_bias = bias, .mlp_bias = json.flag("mlp_bias", false)};
}

Transformer like_llama(const ConfigReader& json, const LlamaVariant& variant) {
  const int hidden = json.size("hidden_size", 4096);
  const int heads = json.size("num_attention_heads", 32);
  // An absent key has the family's default, but an unset one means a KV head for each query head.
  const int kv_heads = json.is_unset("num_key_value_heads") ? heads : variant.kv_heads.value_or(heads);
  const float epsilon = read_epsilon(json, "rms_norm_eps", 1e-6);

  Transformer llama{.layers = read_layers(json, "num_hidden_layers", 32)};
  llama.model.hidden_size = hidden;
  llama.model.max_positions = json.size("max_position_embeddings", variant.max_positions);
  llama.model.base_prefix = "model.";
  llama.model.layer_prefix = "layers.";
  llama.model.embedding = {
      .vocabulary = json.size("vocab_size", variant.vocabulary), .width = hidden, .tokens = {"embed_tokens"}};
  llama.model.head = {.norm = rms_norm("norm", epsilon), .tied = json.flag("tie_word_embeddings", false)};

  llama.attention_residual.norm = rms_norm("input_layernorm", epsilon);
  llama.attention = {.query_heads = heads,
                     .kv_heads = json.has("num_key_value_heads") ? json.size("num_key_value_heads") : kv_heads,
                     .head_size = json.optional_size("head_dim").value_or(variant.head_size.value_or(hidden / heads)),
                     .query = {"self_attn.q_proj", variant.qkv_bias},
                     .key = {"self_attn.k_proj", variant.qkv_bias},
                     .value = {"self_attn.v_proj", variant.qkv_bias},
                     .output = {"self_attn.o_proj", variant.output_bias}};
  llama.attention.rope = read_rope(json, llama.attention.head_size, llama.model.max_positions);

  llama.mlp_residual.norm = rms_norm("post_attention_layernorm", epsilon);
  llama.mlp = {.width = json.size("intermediate_size", variant.mlp_size),
               .activation = read_activation(json, "hidden_act", "silu"),
               .gate = StoredModule{"mlp.gate_proj", variant.mlp_bias},
               .up = {"mlp.up_proj", variant.mlp_bias},
               .down = {"mlp.down_proj", variant.mlp_bias}};
  return llama;
}

Transformer like_qwen(const ConfigReader& json, std::optional<int> head_size, bool qkv_bias, bool output_bias) {
  Transformer qwen = like_llama(json, {.kv_heads = 32,
                                       .head_size = head_size,
                                       .mlp_size = 22016,
                                       .vocabulary = 151936,
                                       .max_positions = 32768,
                                       .qkv_bias = qkv_bias,
                                       .output_bias = output_bias});
  if (json.flag("use_sliding_window", false)) {
    qwen.windows = read_windows(json, qwen.layers, json.integer("max_window_layers", -1, 28));
  }
  return qwen;
}

}  // namespace lockstep::families
