#include <algorithm>
#include <array>

#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {
namespace {

struct ActivationName {
  std::string_view name;
  Activation activation;
};

constexpr auto kActivationNames = std::to_array<ActivationName>({
    {"gelu", Activation::Gelu},
    {"gelu_python", Activation::Gelu},
    {"gelu_new", Activation::GeluTanh},
    {"gelu_fast", Activation::GeluTanh},
    {"gelu_accurate", Activation::GeluTanh},
    {"gelu_pytorch_tanh", Activation::GeluTanh},
    {"gelu_python_tanh", Activation::GeluTanh},
    {"quick_gelu", Activation::QuickGelu},
    {"relu", Activation::Relu},
    {"relu2", Activation::ReluSquared},
    {"silu", Activation::Silu},
    {"swish", Activation::Silu},
    {"linear", Activation::None},
});

}  // namespace

int read_layers(const ConfigReader& json, const char* key, int fallback) {
  constexpr int kMaxLayers = 1024;
  const int layers = json.size(key, fallback);
  if (layers > kMaxLayers) json.refuse(key, "up to " + std::to_string(kMaxLayers) + " layers");
  return layers;
}

float read_epsilon(const ConfigReader& json, const char* key, double fallback) {
  const double epsilon = json.number(key, fallback);
  if (epsilon > 1) json.refuse(key, "values up to 1");
  return static_cast<float>(epsilon);
}

// The limits keep it and its inverse far from 0 and from infinity in float32.
float read_multiplier(const ConfigReader& json, const char* key) {
  const double multiplier = json.number(key, 1);
  if (multiplier < 1e-6 || multiplier > 1e6) json.refuse(key, "values from 1e-6 to 1e6");
  return static_cast<float>(multiplier);
}

Activation read_activation(const ConfigReader& json, const char* key, const char* fallback) {
  const std::string name = json.text(key, fallback);
  const auto* known = std::ranges::find(kActivationNames, name, &ActivationName::name);
  if (known == kActivationNames.end()) json.refuse(key, "gelu, gelu_new, quick_gelu, relu, relu2, silu and linear");
  return known->activation;
}

AttentionSpec read_heads(const ConfigReader& json, const char* key, int fallback, int hidden_size) {
  const int heads = json.size(key, fallback);
  if (hidden_size % heads != 0) json.refuse(key, "numbers that divide the hidden size");
  return {.query_heads = heads, .kv_heads = heads, .head_size = hidden_size / heads};
}

std::vector<int> read_windows(const ConfigReader& json, int layers, int first_sliding) {
  const int window = json.is_unset("sliding_window") ? 0 : json.count("sliding_window").value_or(4096);
  std::vector<int> windows;
  for (const std::string& type : json.texts("layer_types")) {
    if (type != "sliding_attention" && type != "full_attention") {
      json.refuse("layer_types", "full_attention and sliding_attention");
    }
    windows.push_back(type == "sliding_attention" ? window : 0);
  }
  if (!windows.empty()) return windows;
  for (int layer = 0; layer < layers; ++layer) windows.push_back(layer >= first_sliding ? window : 0);
  return windows;
}

}  // namespace lockstep::families
