#include <algorithm>
#include <array>

#include "engine/base/error.h"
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

std::vector<int> read_windows(const ConfigReader& json, int layers, int first_sliding, int usual_window) {
  const int window = json.is_unset("sliding_window") ? 0 : json.count("sliding_window").value_or(usual_window);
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

std::vector<bool> read_layer_types(const ConfigReader& json, int layers, std::string_view special, int period) {
  std::vector<bool> is_special;
  for (const std::string& type : json.texts("layer_types")) {
    if (type != special && type != "full_attention")
      json.refuse("layer_types", fmt::format("full_attention and {}", special));
    is_special.push_back(type == special);
  }
  if (is_special.empty()) {
    for (int layer = 1; layer <= layers; ++layer) is_special.push_back(layer % period != 0);
  }
  check_layer_count(std::ssize(is_special), layers);
  return is_special;
}

std::vector<int> read_periodic_windows(const ConfigReader& json, int layers, int period, int usual_window) {
  const int window = json.size("sliding_window", usual_window);
  std::vector<int> windows;
  for (const bool slides : read_layer_types(json, layers, "sliding_attention", period)) {
    windows.push_back(slides ? window : 0);
  }
  return windows;
}

void check_layer_count(int64_t described, int layers) {
  if (described == layers) return;
  throw bad_input("config.json gives the kind of attention for {} layers, and has {}.", described, layers);
}

}  // namespace lockstep::families
