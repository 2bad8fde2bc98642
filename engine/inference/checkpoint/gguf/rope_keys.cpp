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
    throw tensor.file->damaged(fmt::format("tensor {} must hold {} positive numbers", kRopeDivisors, pairs));
  }
  return divisors;
}

void add_yarn_keys(const Metadata& metadata, const std::string& prefix, Json& rope) {
  if (metadata.number(prefix + "yarn_log_multiplier").value_or(0) != 0) {
    throw metadata.unsupported(prefix + "yarn_log_multiplier", "0");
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

Json translate_rope(const Model& model) {
  const Metadata& metadata = model.metadata();
  const Architecture& architecture = architecture_of(metadata);
  const std::string scaling = architecture.key("rope.scaling.");
  Json rope = {{"rope_theta", metadata.number(architecture.key("rope.freq_base")).value_or(10000)}};

  const std::string_view type = metadata.text(scaling + "type").value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn") {
    throw metadata.unsupported(scaling + "type", "none, linear and yarn");
  }
  if (metadata.number(scaling + "attn_factor").value_or(1) != 1)
    throw metadata.unsupported(scaling + "attn_factor", "1");
  const double older_factor = metadata.number(architecture.key("rope.scale_linear")).value_or(0);
  const double factor = metadata.number(scaling + "factor").value_or(older_factor);
  const bool is_scaled = type != "none" && factor != 0 && factor != 1;

  if (const Tensor* divisors = model.find(kRopeDivisors)) {
    if (is_scaled) throw metadata.unsupported(scaling + "factor", fmt::format("no scaling beside {}", kRopeDivisors));
    rope["rope_type"] = "divisors";
    rope["divisors"] = read_divisors(*divisors, head_size(metadata) / 2);
  } else if (is_scaled) {
    rope["rope_type"] = type;
    rope["factor"] = factor;
    if (const auto original = metadata.integer(scaling + "original_context_length")) {
      rope["original_max_position_embeddings"] = *original;
    }
    if (type == "yarn") add_yarn_keys(metadata, scaling, rope);
  }
  return rope;
}

}  // namespace lockstep::gguf
