#include "engine/inference/model/families/families.h"

namespace lockstep::families {
namespace {

ModelConfig qwen(const ConfigReader& json, std::optional<int> head_size, bool qkv_bias, bool output_bias) {
  ModelConfig config = like_llama(json, {.kv_heads = 32,
                                         .head_size = head_size,
                                         .mlp_size = 22016,
                                         .vocabulary = 151936,
                                         .max_positions = 32768,
                                         .qkv_bias = qkv_bias,
                                         .output_bias = output_bias});
  if (json.flag("use_sliding_window", false)) {
    config.windows = read_windows(json, config.layers, json.integer("max_window_layers", -1, 28));
  }
  return config;
}

}  // namespace

ModelConfig qwen2(const ConfigReader& json) {
  return qwen(json, std::nullopt, /*qkv_bias=*/true, /*output_bias=*/false);
}

ModelConfig qwen3(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  ModelConfig config = qwen(json, 128, bias, bias);
  config.modules[Module::QueryNorm] = {"layers.{}.self_attn.q_norm"};
  config.modules[Module::KeyNorm] = {"layers.{}.self_attn.k_norm"};
  return config;
}

}  // namespace lockstep::families
