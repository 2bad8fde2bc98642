#include "engine/inference/model/config.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/inference/model/families/common/family.h"

namespace lockstep {
namespace {

const families::Family& find_family(const ConfigReader& json) {
  const std::string model_type = json.text("model_type");
  std::string known;
  for (const families::Family& family : families::all()) {
    if (family.model_type == model_type) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  json.refuse("model_type", known);
}

// A classifier shares its family's model_type and most of its tensors, and would quietly write nonsense.
void check_generates_text(const ConfigReader& json) {
  const auto has_other_head = [](const std::string& name) {
    return name.find("For") != std::string::npos && !name.ends_with("ForCausalLM");
  };
  if (std::ranges::any_of(json.texts("architectures"), has_other_head)) {
    json.refuse("architectures", "causal language models");
  }
}

/// "auto" names no type.
std::optional<DType> read_declared_type(const ConfigReader& json) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (const auto type = json.has(key) ? parse_dtype(json.text(key)) : std::nullopt) return type;
  }
  return std::nullopt;
}

void check_sizes(const ModelConfig& config) {
  check_size("the hidden size", config.hidden_size, 1 << 17);
  check(config.embedding);
  for (const LayerSpec& layer : config.layers.variants()) {
    for (const BlockSpec& block : layer) std::visit([](const auto& spec) { check(spec); }, block.kind);
  }
}

}  // namespace

void LayerList::push_back(const LayerSpec& layer) {
  const auto known = std::ranges::find(variants_, layer);
  variant_of_.push_back(static_cast<int>(known - variants_.begin()));
  if (known == variants_.end()) variants_.push_back(layer);
}

std::string ModelConfig::prefix_of(std::optional<int> layer) const {
  return layer ? fmt::format("{}{}.", layer_prefix, *layer) : "";
}

ModelConfig parse_model_config(std::string_view json, bool untied_head) {
  const ConfigReader reader(json, "config.json");
  const families::Family& family = find_family(reader);
  check_generates_text(reader);
  ModelConfig config = family.read(reader);
  if (untied_head) config.head.tied = false;
  config.declared_type = read_declared_type(reader);
  config.draft_layers = reader.count("num_nextn_predict_layers").value_or(0);
  check_sizes(config);
  return config;
}

}  // namespace lockstep
