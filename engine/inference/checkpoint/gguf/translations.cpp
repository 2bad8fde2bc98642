#include "engine/inference/checkpoint/gguf/translations.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "engine/inference/checkpoint/gguf/architectures.h"
#include "engine/inference/checkpoint/gguf/rope_keys.h"

namespace lockstep::gguf {
namespace {

std::string key_of(const Metadata& metadata, std::string_view ending) { return architecture_of(metadata).key(ending); }

double number_or(const Metadata& metadata, std::string_view ending, double fallback) {
  return metadata.number(key_of(metadata, ending)).value_or(fallback);
}

double required_number(const Metadata& metadata, std::string_view ending) {
  const std::string key = key_of(metadata, ending);
  const std::optional<double> value = metadata.number(key);
  if (!value) throw metadata.damaged(key, "is missing");
  return *value;
}

/// Refuses a key that would change the arithmetic, unless it is absent or has this value.
void require_value(const Metadata& metadata, std::string_view ending, double neutral, std::string_view supported) {
  if (number_or(metadata, ending, neutral) != neutral) throw metadata.unsupported(key_of(metadata, ending), supported);
}

void refuse_experts(const Metadata& metadata) {
  require_value(metadata, "expert_count", 0, "this architecture without experts");
}
void refuse_window(const Metadata& metadata) {
  require_value(metadata, "attention.sliding_window", 0, "this architecture without a sliding window");
}

/// A key's value for each layer, whether it has one for all or a list. None if it is absent.
std::vector<double> layer_values(const Metadata& metadata, std::string_view ending) {
  constexpr int kMaxLayers = 1024;
  const std::string key = key_of(metadata, ending);
  const int layers = std::min(layer_count(metadata), kMaxLayers);
  if (!metadata.has(key)) return {};
  if (metadata.count(key) == 1) return std::vector(layers, required_number(metadata, ending));
  if (std::cmp_not_equal(metadata.count(key), required_size(metadata, "block_count")))
    throw metadata.damaged(key, "has no value for each layer");
  std::vector<double> values = metadata.numbers(key);
  values.resize(layers);
  return values;
}

/// Sets "layer_types" from a list of flags, if there is one.
void translate_layer_types(const Metadata& metadata, std::string_view ending, const char* flagged, Json& config) {
  if (metadata.count(key_of(metadata, ending)) < 2) return;
  for (const double flag : layer_values(metadata, ending))
    config["layer_types"].push_back(flag != 0 ? flagged : "full_attention");
}

void translate_decoder(const Metadata& metadata, Json& config) {
  require_value(metadata, "attention.causal", 1, "causal language models");
  require_value(metadata, "pooling_type", 0, "causal language models");
  config["hidden_size"] = required_size(metadata, "embedding_length");
  config["num_hidden_layers"] = layer_count(metadata);
  config["num_attention_heads"] = required_size(metadata, "attention.head_count");
  config["max_position_embeddings"] = required_size(metadata, "context_length");
}

/// What all relatives of Llama have, but for the sizes that may differ between layers.
void translate_common(const Model& model, Json& config) {
  const Metadata& metadata = model.metadata();
  translate_decoder(metadata, config);
  require_value(metadata, "attention.value_length", head_size(metadata), "values of the size of the keys");
  config["head_dim"] = head_size(metadata);
  config["rms_norm_eps"] = required_number(metadata, "attention.layer_norm_rms_epsilon");
  config["attention_bias"] = model.find("blk.0.attn_output.bias") != nullptr;
  config["mlp_bias"] = model.find("blk.0.ffn_down.bias") != nullptr;
}

void translate_alike_layers(const Model& model, Json& config, RopeFeatures rope = {}) {
  const Metadata& metadata = model.metadata();
  translate_common(model, config);
  const bool shares_kv_heads = metadata.has(key_of(metadata, "attention.head_count_kv"));
  config["num_key_value_heads"] =
      required_size(metadata, shares_kv_heads ? "attention.head_count_kv" : "attention.head_count");
  if (number_or(metadata, "expert_count", 0) == 0 || number_or(metadata, "feed_forward_length", 0) != 0) {
    config["intermediate_size"] = required_size(metadata, "feed_forward_length");
  }
  if (!rope.is_partial)
    require_value(metadata, "rope.dimension_count", head_size(metadata), "RoPE over the whole head");
  config["rope_parameters"] = translate_rope(model, rope);
}

void translate_experts(const Metadata& metadata, Json& config) {
  config["num_local_experts"] = required_size(metadata, "expert_count");
  config["num_experts_per_tok"] = required_size(metadata, "expert_used_count");
  if (number_or(metadata, "expert_feed_forward_length", 0) != 0) {
    config["moe_intermediate_size"] = required_size(metadata, "expert_feed_forward_length");
  }
}

/// Only some architectures have experts, under another "model_type" than without.
void translate_any_experts(const Metadata& metadata, const char* model_type, Json& config) {
  if (number_or(metadata, "expert_count", 0) == 0) return;
  config["model_type"] = model_type;
  translate_experts(metadata, config);
}

void translate_gemma(const Model& model, Json& config) {
  const Metadata& metadata = model.metadata();
  translate_layer_types(metadata, "attention.sliding_window_pattern", "sliding_attention", config);
  config["sliding_window"] = required_size(metadata, "attention.sliding_window");
  if (const double cap = number_or(metadata, "final_logit_softcapping", 0); cap != 0)
    config["final_logit_softcapping"] = cap;
  config["rope_parameters"] = {{"full_attention", translate_rope(model, {.usual_theta = 1e6})},
                               {"sliding_attention", {{"rope_theta", number_or(metadata, "rope.freq_base_swa", 1e4)}}}};
}

}  // namespace

void translate_llama(const Model& model, Json& config) {
  refuse_window(model.metadata());
  translate_alike_layers(model, config);
  if (config["model_type"] != "llama") refuse_experts(model.metadata());
  translate_any_experts(model.metadata(), "mixtral", config);
}

void translate_mistral3(const Model& model, Json& config) {
  refuse_experts(model.metadata());
  refuse_window(model.metadata());
  translate_alike_layers(model, config, {.has_log_multiplier = true});
  config["rope_parameters"]["llama_4_scaling_beta"] = number_or(model.metadata(), "attention.temperature_scale", 0);
}

void translate_smollm3(const Model& model, Json& config) {
  translate_llama(model, config);
  config["no_rope_layers"] = layer_values(model.metadata(), "attention.rope_pattern");
}

void translate_phi3(const Model& model, Json& config) {
  refuse_experts(model.metadata());
  translate_alike_layers(model, config, {.is_partial = true});
  config["sliding_window"] = number_or(model.metadata(), "attention.sliding_window", 0);
}

void translate_granite(const Model& model, Json& config) {
  const Metadata& metadata = model.metadata();
  refuse_window(metadata);
  translate_alike_layers(model, config);
  translate_any_experts(metadata, "granitemoe", config);
  // For this architecture, the key says whether there is any RoPE.
  require_value(metadata, "rope.scaling.finetuned", 1, "Granite with RoPE");
  const auto scale = [&](const char* key, double fallback) {
    const double value = number_or(metadata, key, 0);
    return value != 0 ? value : fallback;
  };
  config["embedding_multiplier"] = scale("embedding_scale", 1);
  config["attention_multiplier"] = scale("attention.scale", 1 / std::sqrt(head_size(metadata)));
  config["residual_multiplier"] = scale("residual_scale", 1);
  config["logits_scaling"] = scale("logit_scale", 1);
}

void translate_gpt2(const Model& model, Json& config) {
  refuse_experts(model.metadata());
  refuse_window(model.metadata());
  translate_decoder(model.metadata(), config);
  config["n_inner"] = required_size(model.metadata(), "feed_forward_length");
  config["layer_norm_epsilon"] = required_number(model.metadata(), "attention.layer_norm_epsilon");
}

void translate_qwen3_moe(const Model& model, Json& config) {
  refuse_window(model.metadata());
  translate_alike_layers(model, config);
  translate_experts(model.metadata(), config);
  config["norm_topk_prob"] = true;
}

void translate_qwen3_5(const Model& model, Json& config) {
  const Metadata& metadata = model.metadata();
  refuse_window(metadata);
  translate_alike_layers(model, config, {.is_partial = true});
  translate_layer_types(metadata, "attention.recurrent_layers", "linear_attention", config);
  config["full_attention_interval"] = number_or(metadata, "full_attention_interval", 4);
  config["linear_conv_kernel_dim"] = required_size(metadata, "ssm.conv_kernel");
  config["linear_key_head_dim"] = required_size(metadata, "ssm.state_size");
  config["linear_num_key_heads"] = required_size(metadata, "ssm.group_count");
  config["linear_num_value_heads"] = required_size(metadata, "ssm.time_step_rank");
  config["linear_value_head_dim"] =
      required_size(metadata, "ssm.inner_size") / required_size(metadata, "ssm.time_step_rank");
  if (config["model_type"] == "qwen3_5") return refuse_experts(metadata);
  translate_experts(metadata, config);
  config["shared_expert_intermediate_size"] = required_size(metadata, "expert_shared_feed_forward_length");
}

// The file says neither which layers slide nor how scores are scaled, and llama.cpp knows the 27B by its layers.
void translate_gemma3(const Model& model, Json& config) {
  constexpr int kLayersOf27B = 62;
  const Metadata& metadata = model.metadata();
  refuse_experts(metadata);
  translate_alike_layers(model, config);
  translate_gemma(model, config);
  if (!config.contains("layer_types"))
    config["sliding_window_pattern"] = number_or(metadata, "attention.sliding_window_pattern", 6);
  config["query_pre_attn_scalar"] =
      layer_count(metadata) == kLayersOf27B
          ? required_size(metadata, "embedding_length") / required_size(metadata, "attention.head_count")
          : head_size(metadata);
}

void translate_gemma4(const Model& model, Json& config) {
  const Metadata& metadata = model.metadata();
  translate_common(model, config);
  translate_gemma(model, config);
  const std::vector<double> slides = layer_values(metadata, "attention.sliding_window_pattern");
  const std::vector<double> kv_heads = layer_values(metadata, "attention.head_count_kv");
  const std::vector<double> widths = layer_values(metadata, "feed_forward_length");
  const auto first_full = static_cast<size_t>(std::ranges::find(slides, 0) - slides.begin());
  if (first_full == slides.size() || kv_heads.empty() || widths.empty()) {
    throw metadata.damaged(key_of(metadata, "attention.sliding_window_pattern"),
                           "names no full layer whose sizes are given");
  }
  const int sliding_size = required_size(metadata, "attention.key_length_swa");
  require_value(metadata, "rope.dimension_count", head_size(metadata), "RoPE over the whole head");
  require_value(metadata, "rope.dimension_count_swa", sliding_size, "RoPE over the whole head");
  config["head_dim"] = sliding_size;
  config["num_key_value_heads"] = kv_heads.front();
  config["per_layer_config"][std::to_string(first_full)] = {{"head_dim", head_size(metadata)},
                                                            {"num_key_value_heads", kv_heads[first_full]}};
  config["attention_k_eq_v"] = model.find(fmt::format("blk.{}.attn_v.weight", first_full)) == nullptr;
  config["intermediate_size"] = widths.front();
  config["use_double_wide_mlp"] = widths.back() == 2 * widths.front();
  config["num_kv_shared_layers"] = number_or(metadata, "attention.shared_kv_layers", 0);
  config["hidden_size_per_layer_input"] = number_or(metadata, "embedding_length_per_layer_input", 0);
  config["vocab_size_per_layer_input"] = config["vocab_size"];
  if (number_or(metadata, "expert_count", 0) == 0) return;
  config["enable_moe_block"] = true;
  config["num_experts"] = required_size(metadata, "expert_count");
  config["top_k_experts"] = required_size(metadata, "expert_used_count");
  config["moe_intermediate_size"] = required_size(metadata, "expert_feed_forward_length");
}

void translate_gpt_oss(const Model& model, Json& config) {
  const Metadata& metadata = model.metadata();
  translate_alike_layers(model, config);
  translate_experts(metadata, config);
  translate_layer_types(metadata, "attention.sliding_window_pattern", "sliding_attention", config);
  config["sliding_window"] = required_size(metadata, "attention.sliding_window");
  config["rope_parameters"].emplace("truncate", false);  // Older files lack the key.
}

void translate_glm4_moe(const Model& model, Json& config) {
  constexpr int kSigmoid = 2;
  const Metadata& metadata = model.metadata();
  refuse_window(metadata);
  require_value(metadata, "expert_gating_func", kSigmoid, "2, the sigmoid");
  translate_alike_layers(model, config, {.is_partial = true});
  translate_experts(metadata, config);
  config["attention_bias"] = model.find("blk.0.attn_q.bias") != nullptr;
  config["use_qk_norm"] = model.find("blk.0.attn_q_norm.weight") != nullptr;
  config["n_group"] = number_or(metadata, "expert_group_count", 1);
  config["topk_group"] = number_or(metadata, "expert_group_used_count", 1);
  config["n_shared_experts"] = number_or(metadata, "expert_shared_count", 1);
  config["first_k_dense_replace"] = number_or(metadata, "leading_dense_block_count", 0);
  config["routed_scaling_factor"] = number_or(metadata, "expert_weights_scale", 1);
  config["norm_topk_prob"] = metadata.flag(key_of(metadata, "expert_weights_norm")).value_or(false);
}

}  // namespace lockstep::gguf
