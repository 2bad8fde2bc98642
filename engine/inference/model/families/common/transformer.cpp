#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

void Transformer::add_head_norms() {
  attention.query_norm = rms_norm("self_attn.q_norm", epsilon);
  attention.key_norm = rms_norm("self_attn.k_norm", epsilon);
}

void Transformer::add_one_to_norms(const ConfigReader& json) {
  if (is_from_gguf(json)) return;  // Its converter has added it.
  for (std::optional<NormSpec>* norm :
       {&model.head.norm, &attention.query_norm, &attention.key_norm, &attention_residual.norm,
        &attention_residual.update_norm, &mlp_residual.norm, &mlp_residual.update_norm}) {
    if (*norm) (*norm)->module.stored_as = StoredAs::LessOne;
  }
}

ModelConfig Transformer::build(const std::function<void(int, LayerSpec&)>& edit) const {
  if (!windows.empty()) check_layer_count(std::ssize(windows), layers);
  ModelConfig config = model;
  for (int index = 0; index < layers; ++index) {
    LayerSpec layer{{attention, attention_residual}, {mlp, mlp_residual}};
    if (!windows.empty()) attention_of(layer).window = windows[index];
    if (edit) edit(index, layer);
    config.layers.push_back(layer);
  }
  return config;
}

ModelConfig Transformer::build_with(const ExpertsSpec& experts) const {
  return build([&](int /*index*/, LayerSpec& layer) { layer.back().kind = experts; });
}

LlamaVariant read_llama_biases(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  return {.qkv_bias = bias, .output_bias = bias, .mlp_bias = json.flag("mlp_bias", false)};
}

Transformer like_llama(const ConfigReader& json, const LlamaVariant& variant) {
  const int hidden = json.size("hidden_size", variant.hidden_size);
  const int heads = json.size("num_attention_heads", variant.heads);
  // An absent key has the family's default, but an unset one means a KV head for each query head.
  const int kv_heads = json.is_unset("num_key_value_heads") ? heads : variant.kv_heads.value_or(heads);
  const float epsilon = read_epsilon(json, "rms_norm_eps", variant.epsilon);

  Transformer llama{.layers = read_layers(json, "num_hidden_layers", variant.layers), .epsilon = epsilon};
  llama.model.hidden_size = hidden;
  llama.model.max_positions = json.size("max_position_embeddings", variant.max_positions);
  llama.model.base_prefix = "model.";
  llama.model.layer_prefix = "layers.";
  llama.model.embedding = {
      .vocabulary = json.size("vocab_size", variant.vocabulary), .width = hidden, .tokens = {"embed_tokens"}};
  llama.model.head = {.norm = rms_norm("norm", epsilon), .tied = json.flag("tie_word_embeddings", variant.ties_head)};

  llama.attention_residual.norm = rms_norm("input_layernorm", epsilon);
  llama.attention = {.query_heads = heads,
                     .kv_heads = json.has("num_key_value_heads") ? json.size("num_key_value_heads") : kv_heads,
                     .head_size = json.optional_size("head_dim").value_or(variant.head_size.value_or(hidden / heads)),
                     .query = {"self_attn.q_proj", variant.qkv_bias},
                     .key = {"self_attn.k_proj", variant.qkv_bias},
                     .value = {"self_attn.v_proj", variant.qkv_bias},
                     .output = {"self_attn.o_proj", variant.output_bias}};
  if (variant.rope) {
    llama.attention.rope = read_rope(json, llama.attention.head_size, llama.model.max_positions, *variant.rope);
  }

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

void read_granite_multipliers(const ConfigReader& json, Transformer& net) {
  net.model.embedding.scale = read_multiplier(json, "embedding_multiplier");
  net.attention.scale = read_multiplier(json, "attention_multiplier");  // Even if absent, it replaces 1 / sqrt(size).
  net.attention_residual.update_scale = net.mlp_residual.update_scale = read_multiplier(json, "residual_multiplier");
  net.model.head.logit_scale = 1 / read_multiplier(json, "logits_scaling");
}

ExpertsSpec named_experts(int count, int chosen, int width, Activation activation) {
  const ExpertModules modules{{"mlp.experts.{}.gate_proj"}, {"mlp.experts.{}.up_proj"}, {"mlp.experts.{}.down_proj"}};
  return {chosen, width, activation, modules.counted(count), {"mlp.gate"}};
}

}  // namespace lockstep::families
