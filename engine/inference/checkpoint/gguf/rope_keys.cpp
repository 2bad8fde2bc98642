#include "engine/inference/checkpoint/gguf/rope_keys.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "engine/inference/checkpoint/gguf/architectures.h"

namespace lockstep::gguf {
namespace {

std::vector<float> read_divisors(const Tensor& tensor, int pairs) {
  std::vector<float> divisors(tensor.shape.front());
  convert(tensor.file->read(tensor.data).data(), tensor.type->plain.value(), divisors.data(), DType::Float32,
          divisors.size());
  const auto is_sound = [](float divisor) { return std::isfinite(divisor) && divisor > 0; };
  if (std::ssize(divisors) != pairs || !std::ranges::all_of(divisors, is_sound)) {
    throw tensor.file->damaged(fmt::format("its RoPE divisors must be {} positive numbers", pairs));
  }
  return divisors;
}

void add_yarn_keys(const Metadata& metadata, const std::string& prefix, const RopeFeatures& features, Json& rope) {
  if (const double multiplier = metadata.number(prefix + "yarn_log_multiplier").value_or(0); multiplier != 0) {
    if (!features.has_log_multiplier) throw metadata.unsupported(prefix + "yarn_log_multiplier", "0");
    rope.update({{"mscale", 1}, {"mscale_all_dim", multiplier}});
  }
  if (metadata.number(prefix + "yarn_ext_factor").value_or(1) != 1) {
    throw metadata.unsupported(prefix + "yarn_ext_factor", "1");
  }
  for (const auto& [stored, original] : {std::pair("yarn_attn_factor", "attention_factor"),
                                         {"yarn_beta_fast", "beta_fast"},
                                         {"yarn_beta_slow", "beta_slow"}}) {
    if (const auto value = metadata.number(prefix + stored)) rope[original] = *value;
  }
  if (const auto truncate = metadata.flag(prefix + "yarn_truncate")) rope["truncate"] = *truncate;
}

}  // namespace

Json translate_rope(const Model& model, const RopeFeatures& features) {
  const Metadata& metadata = model.metadata();
  const Architecture& architecture = architecture_of(metadata);
  const std::string scaling = architecture.key("rope.scaling.");
  Json rope = {{"rope_theta", metadata.number(architecture.key("rope.freq_base")).value_or(features.usual_theta)}};
  const int size = head_size(metadata);
  const int rotated =
      features.is_partial ? metadata.integer(architecture.key("rope.dimension_count")).value_or(size) : size;
  // The half keeps the product from being rounded down.
  if (features.is_partial) rope["partial_rotary_factor"] = (rotated + 0.5) / size;

  const std::string_view type = metadata.text(scaling + "type").value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn") {
    throw metadata.unsupported(scaling + "type", "none, linear and yarn");
  }
  const Tensor* divisors = model.find_rope_divisors();
  const double magnitude = metadata.number(scaling + "attn_factor").value_or(1);
  if (magnitude != 1 && divisors == nullptr) throw metadata.unsupported(scaling + "attn_factor", "1");
  const double older_factor = metadata.number(architecture.key("rope.scale_linear")).value_or(0);
  const double factor = metadata.number(scaling + "factor").value_or(older_factor);
  const bool is_scaled = type != "none" && factor != 0 && factor != 1;

  if (divisors != nullptr) {
    if (is_scaled) throw metadata.unsupported(scaling + "factor", "no scaling beside a tensor of divisors");
    rope["rope_type"] = "divisors";
    rope["divisors"] = read_divisors(*divisors, rotated / 2);
    rope["attention_factor"] = magnitude;
  } else if (is_scaled) {
    rope["rope_type"] = type;
    rope["factor"] = factor;
    if (const auto original = metadata.integer(scaling + "original_context_length")) {
      rope["original_max_position_embeddings"] = *original;
    }
    if (type == "yarn") add_yarn_keys(metadata, scaling, features, rope);
  }
  return rope;
}

}  // namespace lockstep::gguf
