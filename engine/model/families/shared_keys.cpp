#include "engine/model/families/families.h"

namespace lockstep::families {

Activation read_activation(const ConfigReader& json, const char* key, const char* fallback) {
  const std::string name = json.text(key, fallback);
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::GeluTanh;
  if (name == "silu" || name == "swish") return Activation::Silu;
  json.refuse(key, "gelu_new and silu");
}

RotaryConfig read_rotary(const ConfigReader& json) {
  // Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters.
  const ConfigReader rope = json.section(json.has("rope_scaling") ? "rope_scaling" : "rope_parameters").value_or(json);
  const ConfigReader& theta_source = rope.has("rope_theta") ? rope : json;
  RotaryConfig rotary{.theta = theta_source.number("rope_theta", 10000)};
  if (rotary.theta < 1) theta_source.refuse("rope_theta", "values from 1");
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
