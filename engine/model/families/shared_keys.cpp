#include "engine/model/families/families.h"

namespace lockstep::families {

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

Activation read_activation(const ConfigReader& json, const char* key, const char* fallback) {
  const std::string name = json.text(key, fallback);
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::GeluTanh;
  if (name == "silu" || name == "swish") return Activation::Silu;
  if (name == "relu") return Activation::Relu;
  json.refuse(key, "gelu_new, relu and silu");
}

int read_heads(const ConfigReader& json, const char* key, int fallback, int hidden_size) {
  const int heads = json.size(key, fallback);
  if (hidden_size % heads != 0) json.refuse(key, "numbers that divide the hidden size");
  return heads;
}

std::vector<int> read_windows(const ConfigReader& json, int layers, int first_sliding) {
  const int window = json.is_null("sliding_window") ? 0 : json.size("sliding_window", 4096);
  std::vector<int> windows;
  for (const std::string& type : json.texts("layer_types")) {
    if (type != "sliding_attention" && type != "full_attention") {
      json.refuse("layer_types", "full_attention and sliding_attention");
    }
    windows.push_back(type == "sliding_attention" ? window : 0);
  }
  if (json.has("layer_types")) return windows;
  for (int layer = 0; layer < layers; ++layer) windows.push_back(layer >= first_sliding ? window : 0);
  return windows;
}

RotaryConfig read_rotary(const ConfigReader& json, int head_size) {
  // Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters.
  const ConfigReader rope = json.section(json.has("rope_scaling") ? "rope_scaling" : "rope_parameters").value_or(json);
  const ConfigReader& theta_source = rope.has("rope_theta") ? rope : json;
  RotaryConfig rotary{.theta = theta_source.number("rope_theta", 10000), .size = head_size};
  if (rotary.theta < 1 || rotary.theta > 1e30) theta_source.refuse("rope_theta", "values from 1 to 1e30");
  for (const ConfigReader* source : {&json, &rope}) {
    if (source->number("partial_rotary_factor", 1) != 1) source->refuse("partial_rotary_factor", "1");
  }

  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type == "default") return rotary;
  if (type != "llama3") rope.refuse(type_key, "default and llama3");
  const Llama3Scaling scaling{rope.number("factor"), rope.number("low_freq_factor"), rope.number("high_freq_factor"),
                              rope.size("original_max_position_embeddings")};
  if (scaling.factor < 1) rope.refuse("factor", "values from 1");
  if (scaling.high_frequency_factor <= scaling.low_frequency_factor) {
    rope.refuse("high_freq_factor", "values above low_freq_factor");
  }
  rotary.scaling = scaling;
  return rotary;
}

}  // namespace lockstep::families
