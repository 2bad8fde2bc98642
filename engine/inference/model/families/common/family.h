#pragma once

#include <functional>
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
  float epsilon = 0;  ///< Of the RMS norms of a relative of Llama.
  AttentionSpec attention;
  ResidualSpec attention_residual;
  MlpSpec mlp;
  ResidualSpec mlp_residual;
  std::vector<int> windows;  ///< AttentionSpec::window for each layer, or none.

  /// Over each query and key head, with Qwen's names.
  void add_head_norms();

  /// Makes every norm so far multiply by 1 + its weight.
  void add_one_to_norms(const ConfigReader& json);

  /// `edit` may change each layer, which comes as the attention's block and the MLP's.
  ModelConfig build(const std::function<void(int index, LayerSpec& layer)>& edit = {}) const;

  /// The same with these experts in place of every MLP.
  ModelConfig build_with(const ExpertsSpec& experts) const;
};

inline AttentionSpec& attention_of(LayerSpec& layer) { return std::get<AttentionSpec>(layer.front().kind); }

/// What a family's RoPE is where config.json is silent.
struct RopeDefaults {
  double theta = 10000;
  std::optional<double> rotated_share;  ///< Of a head. Without one, the family always rotates all.
  const char* parameters = nullptr;     ///< "rope_parameters", as JSON.
  bool yarn_is_long_rope = false;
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
  int hidden_size = 4096;
  int heads = 32;
  int layers = 32;
  double epsilon = 1e-6;
  bool ties_head = false;
  std::optional<RopeDefaults> rope = RopeDefaults{};  ///< Without any, the family reads RoPE itself.
};

/// Llama's own defaults, with the biases that "attention_bias" and "mlp_bias" ask for.
LlamaVariant read_llama_biases(const ConfigReader& json);

/// Reads Llama's sizes, RoPE, activation, norms and tying, and gives the tensors Llama's names.
Transformer like_llama(const ConfigReader& json, const LlamaVariant& variant);

/// The same with Qwen's defaults, and its sliding windows.
Transformer like_qwen(const ConfigReader& json, std::optional<int> head_size, bool qkv_bias, bool output_bias);

/// Granite's four multipliers.
void read_granite_multipliers(const ConfigReader& json, Transformer& net);

/// Experts that are stored as MLP.experts.N.gate_proj and so on, with the router MLP.gate.
ExpertsSpec named_experts(int count, int chosen, int width, Activation activation);

/// Whether the config stands for a GGUF file's metadata. Some tensors then have another form than in transformers.
inline bool is_from_gguf(const ConfigReader& json) { return json.flag("from_gguf", false); }

/// Keys that several families share.
int read_layers(const ConfigReader& json, const char* key, int fallback);
float read_epsilon(const ConfigReader& json, const char* key, double fallback);

/// For a factor on scores, embeddings, updates or logits. It is 1 if absent.
float read_multiplier(const ConfigReader& json, const char* key);

Activation read_activation(const ConfigReader& json, const char* key, const char* fallback);

/// Also raises `max_positions` to the length that the scaling reaches.
RopeConfig read_rope(const ConfigReader& json, int head_size, int& max_positions, const RopeDefaults& defaults = {});

double read_theta(const ConfigReader& json, const char* key, double fallback);

/// Like read_rope(), from one set of RoPE parameters, which may be absent.
RopeConfig read_rope_parameters(const ConfigReader& json, const std::optional<ConfigReader>& parameters, double theta,
                                int head_size, int& max_positions);

/// Where read_rope() finds its parameters.
std::optional<ConfigReader> find_rope_parameters(const ConfigReader& json, const RopeDefaults& defaults);

/// The sizes of attention whose heads make up the hidden size, each with keys and values of its own.
AttentionSpec read_heads(const ConfigReader& json, const char* key, int fallback, int hidden_size);

/// Transformer::windows from "layer_types" and "sliding_window". Without the former, layers slide from `first_sliding`.
std::vector<int> read_windows(const ConfigReader& json, int layers, int first_sliding, int usual_window = 4096);

/// Whether each layer has the type `special` in "layer_types", and not "full_attention". Without that key, all but
/// every `period`-th have it.
std::vector<bool> read_layer_types(const ConfigReader& json, int layers, std::string_view special, int period);

/// Transformer::windows for such layers of the type "sliding_attention".
std::vector<int> read_periodic_windows(const ConfigReader& json, int layers, int period, int usual_window);

/// For a list that describes each layer's attention.
void check_layer_count(int64_t described, int layers);

inline NormSpec layer_norm(std::string_view name, float epsilon) { return {NormKind::Layer, epsilon, {name, true}}; }
inline NormSpec rms_norm(std::string_view name, float epsilon) { return {NormKind::Rms, epsilon, {name}}; }

}  // namespace lockstep::families
