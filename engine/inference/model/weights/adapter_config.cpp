#include "engine/inference/model/weights/adapter_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/inference/checkpoint/adapter_files.h"
#include "engine/inference/checkpoint/config_reader.h"

namespace lockstep {
namespace {

/// More than one for each matrix of the largest models.
constexpr size_t kMaxPatterns = 2048;
constexpr double kMaxAlpha = 1e6;

/// Each of these adds a term, another weight or a condition to W x + scale * B (A x).
constexpr std::array kRefusedKeys{"use_dora",          "use_qalora",        "use_bdlora",
                                  "lora_bias",         "modules_to_save",   "trainable_token_indices",
                                  "layer_replication", "target_parameters", "alora_invocation_tokens",
                                  "arrow_config",      "kasa_config"};

/// The other ways to initialise an adapter, such as PiSSA, also change the base model's weights.
constexpr std::array<std::string_view, 3> kPlainInitialisations{"gaussian", "eva", "orthogonal"};

void refuse_variants(const ConfigReader& json) {
  if (json.text("peft_type") != "LORA") json.refuse("peft_type", "LORA");
  if (json.text("task_type", "CAUSAL_LM") != "CAUSAL_LM") json.refuse("task_type", "CAUSAL_LM");
  if (json.text("bias", "none") != "none") json.refuse("bias", "none");
  for (const char* key : kRefusedKeys) {
    if (json.has(key)) json.refuse(key, "plain LoRA. Merge this adapter into its model with merge_and_unload()");
  }
  const Json* start = json.find_set("init_lora_weights");
  if (start != nullptr && start->is_string() &&
      std::ranges::count(kPlainInitialisations, start->get<std::string>()) == 0) {
    json.refuse("init_lora_weights", "adapters that leave the base model's weights as they are");
  }
}

/// The keys of the object at `key`, in the order of the text, which a parsed object forgets.
std::vector<std::string> keys_in_order(std::string_view json, std::string_view key) {
  std::vector<std::string> keys;
  bool is_within = false;
  const auto note = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (event != Json::parse_event_t::key) return true;
    if (depth == 1) is_within = parsed == key;
    if (depth == 2 && is_within) keys.push_back(parsed);
    return false;  // No value is kept.
  };
  std::ignore = Json::parse(json, note, false);
  return keys;
}

}  // namespace

AdapterConfig::AdapterConfig(std::string_view json) {
  const ConfigReader reader(json, kAdapterConfigFile);
  refuse_variants(reader);
  ranks_.usual = reader.size("r", 8);
  ranks_.read_patterns(reader, json, "rank_pattern");
  alphas_.usual = reader.number("lora_alpha", 8);
  if (alphas_.usual > kMaxAlpha) reader.refuse("lora_alpha", "up to a million");
  alphas_.read_patterns(reader, json, "alpha_pattern");
  is_rank_stabilised_ = reader.flag("use_rslora", false);
}

double AdapterConfig::scale_of(std::string_view module) const {
  const double rank = rank_of(module);
  return alphas_.of(module) / (is_rank_stabilised_ ? std::sqrt(rank) : rank);
}

void AdapterConfig::ByModule::read_patterns(const ConfigReader& reader, std::string_view json, const char* key) {
  const std::optional<ConfigReader> section = reader.section(key);
  if (!section) return;
  const std::vector<std::string> expressions = keys_in_order(json, key);
  if (expressions.size() > kMaxPatterns) reader.refuse(key, fmt::format("up to {} patterns", kMaxPatterns));
  if (expressions.size() != reader.find_set(key)->size()) reader.refuse(key, "strict JSON, with each pattern once");
  for (const std::string& expression : expressions) {
    const double value = section->number(expression.c_str());
    if (value > kMaxAlpha) reader.refuse(key, "numbers up to a million");
    try {
      patterns.emplace_back(tokens::Pattern::regex(fmt::format(R"((?:^|\.)(?:{})$)", expression)), value);
    } catch (const Error&) {
      reader.refuse(key, "module names and regular expressions");
    }
  }
}

double AdapterConfig::ByModule::of(std::string_view module) const {
  for (const auto& [pattern, value] : patterns) {
    if (std::ranges::any_of(pattern.cut(module), &tokens::Stretch::matches)) return value;
  }
  return usual;
}

}  // namespace lockstep
