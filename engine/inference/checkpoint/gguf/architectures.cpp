#include "engine/inference/checkpoint/gguf/architectures.h"

#include <array>
#include <cmath>

#include <nlohmann/json.hpp>

#include "engine/inference/checkpoint/gguf/rope_keys.h"

namespace lockstep::gguf {
namespace {

constexpr auto kLlamaOuterModules = std::to_array<ModuleName>(
    {{"token_embd", "model.embed_tokens"}, {"output_norm", "model.norm"}, {"output", "lm_head"}});

constexpr auto kLlamaLayerModules = std::to_array<ModuleName>({{"attn_norm", "input_layernorm"},
                                                               {"attn_q", "self_attn.q_proj"},
                                                               {"attn_k", "self_attn.k_proj"},
                                                               {"attn_v", "self_attn.v_proj"},
                                                               {"attn_q_norm", "self_attn.q_norm"},
                                                               {"attn_k_norm", "self_attn.k_norm"},
                                                               {"attn_output", "self_attn.o_proj"},
                                                               {"ffn_norm", "post_attention_layernorm"},
                                                               {"ffn_gate", "mlp.gate_proj"},
                                                               {"ffn_up", "mlp.up_proj"},
                                                               {"ffn_down", "mlp.down_proj"}});

constexpr auto kGpt2OuterModules = std::to_array<ModuleName>({{"token_embd", "transformer.wte"},
                                                              {"position_embd", "transformer.wpe"},
                                                              {"output_norm", "transformer.ln_f"},
                                                              {"output", "lm_head"}});

constexpr auto kGpt2LayerModules = std::to_array<ModuleName>({{"attn_norm", "ln_1"},
                                                              {"attn_qkv", "attn.c_attn", true},
                                                              {"attn_output", "attn.c_proj", true},
                                                              {"ffn_norm", "ln_2"},
                                                              {"ffn_up", "mlp.c_fc", true},
                                                              {"ffn_down", "mlp.c_proj", true}});

constexpr TensorNames kLlamaNames{kLlamaOuterModules, "model.layers.", kLlamaLayerModules};
constexpr TensorNames kGpt2Names{kGpt2OuterModules, "transformer.h.", kGpt2LayerModules};

double required_number(const Metadata& metadata, std::string_view ending) {
  const std::string key = architecture_of(metadata).key(ending);
  const std::optional<double> value = metadata.number(key);
  if (!value) throw metadata.damaged(key, "is missing");
  return *value;
}

int required_size(const Metadata& metadata, std::string_view ending) {
  const std::string key = architecture_of(metadata).key(ending);
  const int size = metadata.integer(key).value_or(0);
  if (size == 0) throw metadata.damaged(key, metadata.has(key) ? "is 0" : "is missing");
  return size;
}

/// Refuses a key that would change the arithmetic, unless it is absent or has this value.
void require_value(const Metadata& metadata, std::string_view ending, double neutral, std::string_view supported) {
  const std::string key = architecture_of(metadata).key(ending);
  if (metadata.number(key).value_or(neutral) != neutral) throw metadata.unsupported(key, supported);
}

void translate_decoder(const Metadata& metadata, Json& config) {
  require_value(metadata, "expert_count", 0, "models without experts");
  require_value(metadata, "attention.causal", 1, "causal language models");
  require_value(metadata, "pooling_type", 0, "causal language models");
  require_value(metadata, "attention.sliding_window", 0, "GGUF models without a sliding window");
  config["hidden_size"] = required_size(metadata, "embedding_length");
  config["num_hidden_layers"] = required_size(metadata, "block_count");
  config["num_attention_heads"] = required_size(metadata, "attention.head_count");
  config["max_position_embeddings"] = required_size(metadata, "context_length");
}

void translate_llama(const Model& model, Json& config) {
  const Metadata& metadata = model.metadata();
  const Architecture& architecture = architecture_of(metadata);
  translate_decoder(metadata, config);
  require_value(metadata, "attention.value_length", head_size(metadata), "values of the size of the keys");
  require_value(metadata, "rope.dimension_count", head_size(metadata), "RoPE over the whole head");
  const bool shares_kv_heads = metadata.has(architecture.key("attention.head_count_kv"));
  config["num_key_value_heads"] =
      required_size(metadata, shares_kv_heads ? "attention.head_count_kv" : "attention.head_count");
  config["head_dim"] = head_size(metadata);
  config["intermediate_size"] = required_size(metadata, "feed_forward_length");
  config["rms_norm_eps"] = required_number(metadata, "attention.layer_norm_rms_epsilon");
  config["attention_bias"] = model.find("blk.0.attn_output.bias") != nullptr;
  config["mlp_bias"] = model.find("blk.0.ffn_down.bias") != nullptr;
  config["rope_parameters"] = translate_rope(model);
}

void translate_granite(const Model& model, Json& config) {
  const Metadata& metadata = model.metadata();
  translate_llama(model, config);
  // For this architecture, the key says whether there is any RoPE.
  require_value(metadata, "rope.scaling.finetuned", 1, "Granite with RoPE");
  const auto scale = [&](const char* key, double fallback) {
    const double value = metadata.number(key).value_or(0);
    return value != 0 ? value : fallback;
  };
  config["embedding_multiplier"] = scale("granite.embedding_scale", 1);
  config["attention_multiplier"] = scale("granite.attention.scale", 1 / std::sqrt(head_size(metadata)));
  config["residual_multiplier"] = scale("granite.residual_scale", 1);
  config["logits_scaling"] = scale("granite.logit_scale", 1);
}

void translate_gpt2(const Model& model, Json& config) {
  translate_decoder(model.metadata(), config);
  config["n_inner"] = required_size(model.metadata(), "feed_forward_length");
  config["layer_norm_epsilon"] = required_number(model.metadata(), "attention.layer_norm_epsilon");
}

constexpr auto kArchitectures = std::to_array<Architecture>({{"llama", kLlamaNames, true, translate_llama},
                                                             {"qwen2", kLlamaNames, false, translate_llama},
                                                             {"qwen3", kLlamaNames, false, translate_llama},
                                                             {"granite", kLlamaNames, true, translate_granite},
                                                             {"gpt2", kGpt2Names, false, translate_gpt2}});

}  // namespace

const Architecture& architecture_of(const Metadata& metadata) {
  if (metadata.text("general.type").value_or("model") != "model") {
    throw metadata.unsupported("general.type", "GGUF files that hold a language model");
  }
  const std::optional<std::string_view> name = metadata.text("general.architecture");
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    known.append(known.empty() ? "" : ", ").append(architecture.name);
  }
  throw metadata.unsupported("general.architecture", known);
}

int head_size(const Metadata& metadata) {
  const bool is_given = metadata.has(architecture_of(metadata).key("attention.key_length"));
  const int size = is_given
                       ? required_size(metadata, "attention.key_length")
                       : required_size(metadata, "embedding_length") / required_size(metadata, "attention.head_count");
  if (size == 0 || size % 2 != 0) {
    throw bad_input("{} gives a head size of {}. Lockstep supports even sizes from 2.", metadata.file(), size);
  }
  return size;
}

}  // namespace lockstep::gguf
