#include "engine/inference/model/config.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/model/families/families.h"

namespace lockstep {
namespace {

struct Family {
  std::string_view model_type;
  ModelConfig (*read)(const ConfigReader&);
};

constexpr std::array kFamilies{
    Family{"gpt2", families::gpt2},   Family{"gpt_neo", families::gpt_neo}, Family{"gptj", families::gptj},
    Family{"llama", families::llama}, Family{"mistral", families::mistral}, Family{"opt", families::opt},
    Family{"qwen2", families::qwen2}, Family{"qwen3", families::qwen3},
};

const Family& find_family(const ConfigReader& json) {
  const std::string model_type = json.text("model_type");
  std::string known;
  for (const Family& family : kFamilies) {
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
  // With these and the limit on layers, a model has under 2^52 bytes, so no sum over its ranks overflows.
  const auto check_limit = [](const char* what, int size, int limit) {
    if (size <= limit) return;
    throw bad_input("config.json gives {} as {}. The limit is {}.", what, format_count(size), format_count(limit));
  };
  check_limit("the number of attention heads", config.query_heads, 1 << 12);
  check_limit("the hidden size", config.hidden_size, 1 << 17);
  check_limit("the embedding's size", config.embedding_size(), 1 << 17);
  check_limit("the MLP's size", config.mlp_size, 1 << 19);
  check_limit("the vocabulary's size", config.vocabulary, 1 << 22);
  if (config.query_heads % config.kv_heads != 0) {
    throw bad_input("config.json has {} attention heads, which its {} key-value heads do not divide.",
                    config.query_heads, config.kv_heads);
  }
  if (!config.windows.empty() && std::ssize(config.windows) != config.layers) {
    throw bad_input("config.json gives the kind of attention for {} layers, and has {}.", config.windows.size(),
                    config.layers);
  }
  if (config.head_size < 2 || config.head_size > kMaxHeadSize || config.head_size % 2 != 0) {
    throw bad_input("config.json gives a head size of {}. Lockstep supports even sizes up to {}.", config.head_size,
                    kMaxHeadSize);
  }
}

}  // namespace

ModelConfig parse_model_config(std::string_view json, bool untied_head) {
  const ConfigReader reader(json, "config.json");
  const Family& family = find_family(reader);
  check_generates_text(reader);
  if (reader.has("quantization_config")) reader.refuse("quantization_config", "checkpoints that are not quantised");
  ModelConfig config = family.read(reader);
  if (untied_head) config.tied_head = false;
  config.declared_type = read_declared_type(reader);
  config.draft_layers = reader.count("num_nextn_predict_layers").value_or(0);
  check_sizes(config);
  return config;
}

}  // namespace lockstep
