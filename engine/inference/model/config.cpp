#include "engine/inference/model/config.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/inference/model/families/common/family.h"

namespace lockstep {
namespace {

/// A multimodal model, whose "text_config" describes a text model that runs by itself.
struct Wrapper {
  std::string_view model_type;
  const char* text_type;  ///< Unless "text_config" names one.
  bool ties_head;         ///< Unless either level says.
};

constexpr auto kWrappers = std::to_array<Wrapper>({{"gemma3", "gemma3", true},
                                                   {"gemma4", "gemma4", true},
                                                   {"gemma4_unified", "gemma4", true},
                                                   {"mistral3", "mistral", true},
                                                   {"qwen3_5", "qwen3_5", false},
                                                   {"qwen3_5_moe", "qwen3_5_moe", false}});

const families::Family& find_family(const ConfigReader& json, std::optional<std::string> fallback) {
  const std::string stated = json.text("model_type", std::move(fallback));
  std::string_view model_type = stated;
  for (const std::string_view ending : {"_text", "_unified"}) {
    if (model_type.ends_with(ending)) model_type.remove_suffix(ending.size());
  }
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
    return name.find("For") != std::string::npos && !name.ends_with("ForCausalLM") &&
           !name.ends_with("ForConditionalGeneration");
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

ModelConfig read_text_model(const ConfigReader& json, std::optional<std::string> usual_type) {
  const families::Family& family = find_family(json, std::move(usual_type));
  check_generates_text(json);
  ModelConfig config = family.read(json);
  if (const std::optional<DType> type = read_declared_type(json)) config.declared_type = type;
  config.draft_layers = json.count("num_nextn_predict_layers").value_or(config.draft_layers);
  return config;
}

ModelConfig read_model(const ConfigReader& json) {
  constexpr const char* kTied = "tie_word_embeddings";
  const auto* wrapper = std::ranges::find(kWrappers, json.text("model_type"), &Wrapper::model_type);
  const std::optional<ConfigReader> text = wrapper != kWrappers.end() ? json.section("text_config") : std::nullopt;
  if (!text) return read_text_model(json, std::nullopt);

  check_generates_text(json);
  ModelConfig config = read_text_model(*text, wrapper->text_type);
  config.head.tied = json.flag(kTied, text->flag(kTied, wrapper->ties_head));
  if (const std::optional<DType> type = read_declared_type(json)) config.declared_type = type;
  return config;
}

/// The blocks of one kind, of every variant of layer.
template <typename Spec>
std::vector<const Spec*> blocks_of(const LayerList& layers) {
  std::vector<const Spec*> specs;
  for (const LayerSpec& layer : layers.variants()) {
    for (const BlockSpec& block : layer) {
      if (const auto* spec = std::get_if<Spec>(&block.kind)) specs.push_back(spec);
    }
  }
  return specs;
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

int ModelConfig::window() const {
  int window = 0;
  for (const AttentionSpec* spec : blocks_of<AttentionSpec>(layers)) window = std::max(window, spec->window);
  return window;
}

bool ModelConfig::is_recurrent() const { return !blocks_of<DeltaNetSpec>(layers).empty(); }

int ModelConfig::max_stages() const {
  const bool borrows = std::ranges::any_of(blocks_of<AttentionSpec>(layers), &AttentionSpec::borrows_cache);
  return borrows || embedding.for_layers ? 1 : layers.size();
}

std::string_view ModelConfig::without_prefix(std::string_view name) const {
  for (const std::string_view prefix : prefixes()) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

std::string ModelConfig::prefix_of(std::optional<int> layer) const {
  return layer ? fmt::format("{}{}.", layer_prefix, first_layer_number + *layer) : "";
}

ModelConfig parse_model_config(std::string_view json, bool untied_head) {
  ModelConfig config = read_model({json, "config.json"});
  if (untied_head) config.head.tied = false;
  check_sizes(config);
  return config;
}

}  // namespace lockstep
