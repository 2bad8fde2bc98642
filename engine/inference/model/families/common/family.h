#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/inference/checkpoint/config_reader.h"
#include "engine/inference/model/config.h"

/// A family is one file, families/MODEL_TYPE.cpp, that defines `ModelConfig MODEL_TYPE(const ConfigReader& json)` in
/// this namespace. The build finds it.
namespace lockstep::families {

struct Family {
  std::string_view model_type;
  ModelConfig (*read)(const ConfigReader& json);
};

/// In order of name. The build writes this list.
std::span<const Family> all();

/// A model whose layers are attention and then an MLP, and alike but for their windows.
struct Transformer {
  ModelConfig model;  ///< All but the layers.
  int layers = 0;
  AttentionSpec attention;
  ResidualSpec attention_residual;
  MlpSpec mlp;
  ResidualSpec mlp_residual;
  std::vector<int> windows;  ///< AttentionSpec::window for each layer, or none.

  ModelConfig build() const;
};

/// How a relative of Llama differs from it: in the sizes that absent keys stand for, and in where it has biases.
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

/// Llama's own defaults, with the biases that "attention_bias" and "mlp_bias" ask for.
LlamaVariant read_llama_biases(const ConfigReader& json);

/// Reads Llama's sizes, RoPE, activation, norms and tying, and gives the tensors Llama's names.
Transformer like_llama(const ConfigReader& json, const LlamaVariant& variant);

/// The same with Qwen's defaults, and its sliding windows.
Transformer like_qwen(const ConfigReader& json, std::optional<int> head_size, bool qkv_bias, bool output_bias);

/// Keys that several families share.
int read_layers(const ConfigReader& json, const char* key, int fallback);
float read_epsilon(const ConfigReader& json, const char* key, double fallback);

/// For a factor on scores, embeddings, updates or logits. It is 1 if absent.
float read_multiplier(const ConfigReader& json, const char* key);

Activation read_activation(const ConfigReader& json, const char* key, const char* fallback);

/// Also raises `max_positions` to the length that the scaling reaches.
RopeConfig read_rope(const ConfigReader& json, int head_size, int& max_positions);

/// The sizes of attention whose heads make up the hidden size, each with keys and values of its own.
AttentionSpec read_heads(const ConfigReader& json, const char* key, int fallback, int hidden_size);

/// Transformer::windows from "layer_types" and "sliding_window". Without the former, layers slide from `first_sliding`.
std::vector<int> read_windows(const ConfigReader& json, int layers, int first_sliding);

inline NormSpec layer_norm(std::string_view name, float epsilon) { return {NormKind::Layer, epsilon, {name, true}}; }
inline NormSpec rms_norm(std::string_view name, float epsilon) { return {NormKind::Rms, epsilon, {name}}; }

}  // namespace lockstep::families
