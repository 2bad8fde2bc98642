#pragma once

#include "engine/inference/model/config.h"
#include "engine/inference/model/config_reader.h"

/// A family is one function from its config.json to a ModelConfig. config.cpp lists them.
namespace lockstep::families {

ModelConfig gpt2(const ConfigReader& json);
ModelConfig gpt_neo(const ConfigReader& json);
ModelConfig gptj(const ConfigReader& json);
ModelConfig llama(const ConfigReader& json);
ModelConfig mistral(const ConfigReader& json);
ModelConfig opt(const ConfigReader& json);
ModelConfig qwen2(const ConfigReader& json);
ModelConfig qwen3(const ConfigReader& json);

/// How a family that is built like Llama differs from it, mostly in what its config.json may leave out.
struct LlamaVariant {
  std::optional<int> kv_heads;   ///< By default one for each query head.
  std::optional<int> head_size;  ///< By default the hidden size over the heads.
  int mlp_size = 11008;
  int vocabulary = 32000;
  int max_positions = 2048;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
};

ModelConfig like_llama(const ConfigReader& json, const LlamaVariant& variant);

/// Keys that several families share.
int read_layers(const ConfigReader& json, const char* key, int fallback);
float read_epsilon(const ConfigReader& json, const char* key, double fallback);
Activation read_activation(const ConfigReader& json, const char* key, const char* fallback);

/// Sets `config.rotary`, and raises `config.max_positions` to the length that the scaling reaches.
void read_rotary(const ConfigReader& json, ModelConfig& config);

/// For families whose heads make up the hidden size.
int read_heads(const ConfigReader& json, const char* key, int fallback, int hidden_size);

/// ModelConfig::windows from "layer_types" and "sliding_window". Without the former, layers slide from `first_sliding`.
std::vector<int> read_windows(const ConfigReader& json, int layers, int first_sliding);

}  // namespace lockstep::families
