#include <algorithm>
#include <initializer_list>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/exact_math.h"
#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {
namespace {

constexpr int kMaxScaledPositions = 1 << 24;  // Angles are made from float32 positions.
constexpr double kMaxAttentionFactor = 1000;
constexpr const char* kOriginalPositions = "original_max_position_embeddings";

const char* rope_type_key(const ConfigReader& rope) { return rope.either("rope_type", "type"); }

/// From the first of `sources` that sets it.
double read_theta(const ConfigReader& json, std::initializer_list<std::optional<ConfigReader>> sources) {
  const auto* found = std::ranges::find_if(sources, [](const auto& each) { return each && each->has("rope_theta"); });
  const ConfigReader source = found != sources.end() ? found->value_or(json) : json;
  const double theta = source.number("rope_theta", 10000);
  if (theta < 1 || theta > 1e30) source.refuse("rope_theta", "values from 1 to 1e30");
  return theta;
}

void check_one_rope_for_all_heads(const std::optional<ConfigReader>& source) {
  if (!source) return;
  if (source->optional_number("partial_rotary_factor").value_or(1) != 1) source->refuse("partial_rotary_factor", "1");
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (source->has(layer_type)) source->refuse(layer_type, "one set of RoPE parameters for all layers");
  }
}

double read_factor(const ConfigReader& rope) {
  const double factor = rope.number("factor");
  if (factor < 1 || factor > kMaxScaledPositions) rope.refuse("factor", "values from 1 to 16777216");
  return factor;
}

/// For YaRN's keys, which 0 leaves unset too.
std::optional<double> read_positive(const ConfigReader& rope, const char* key) {
  const std::optional<double> value = rope.optional_number(key);
  return value == 0.0 ? std::nullopt : value;
}

double read_attention_factor(const ConfigReader& rope, double factor) {
  const auto read = [&](const char* key) {
    const std::optional<double> value = read_positive(rope, key);
    if (value > kMaxAttentionFactor) rope.refuse(key, "values up to 1000");
    return value;
  };
  if (const std::optional<double> given = read("attention_factor")) return *given;
  const auto magnitude = [&](double weight) { return factor > 1 ? 1 + 0.1 * weight * exact::log(factor) : 1; };
  const std::optional<double> above = read("mscale");
  const std::optional<double> below = read("mscale_all_dim");
  return above && below ? magnitude(*above) / magnitude(*below) : magnitude(1);
}

YarnScaling read_yarn(const ConfigReader& json, const ConfigReader& rope, int positions) {
  const int original =
      (json.has(kOriginalPositions) ? json : rope).optional_size(kOriginalPositions).value_or(positions);
  const double factor = rope.has("factor") ? read_factor(rope) : static_cast<double>(positions) / original;
  return {.factor = factor,
          .original_positions = original,
          .beta_fast = read_positive(rope, "beta_fast").value_or(32),
          .beta_slow = read_positive(rope, "beta_slow").value_or(1),
          .truncate = rope.flag("truncate", !rope.is_unset("truncate")),
          .attention_factor = read_attention_factor(rope, factor)};
}

Llama3Scaling read_llama3(const ConfigReader& json, const ConfigReader& rope, int positions) {
  const Llama3Scaling scaling{
      read_factor(rope), rope.number("low_freq_factor"), rope.number("high_freq_factor"),
      (rope.has(kOriginalPositions) ? rope : json).optional_size(kOriginalPositions).value_or(positions)};
  if (scaling.high_frequency_factor <= scaling.low_frequency_factor) {
    rope.refuse("high_freq_factor", "values above low_freq_factor");
  }
  return scaling;
}

DivisorScaling read_divisors(const ConfigReader& rope, int pairs) {
  const Json* list = rope.find_set("divisors");
  const auto is_sound = [](const Json& value) { return value.is_number() && value >= 1e-6 && value <= 1e38; };
  if (list == nullptr || !list->is_array() || std::ssize(*list) != pairs ||
      !std::all_of(list->begin(), list->end(), is_sound)) {
    rope.refuse("divisors", fmt::format("a list of {} values from 1e-6 to 1e38", pairs));
  }
  return {list->get<std::vector<float>>()};
}

/// Those who add scaling to a config mostly leave "max_position_embeddings" at the length that it stretches.
void stretch(int& positions, int original, double factor) {
  positions = std::max(positions, static_cast<int>(std::min<double>(original * factor, kMaxScaledPositions)));
}

RopeScaling read_scaling(const ConfigReader& json, const ConfigReader& rope, int head_size, int& positions) {
  const std::string type = rope.has(rope_type_key(rope)) ? rope.text(rope_type_key(rope)) : "default";
  // Dynamic scaling sets in only past the model's positions, where it would depend on how a prompt is cut.
  if (type == "default" || type == "dynamic") return {};
  if (type == "llama3") return read_llama3(json, rope, positions);
  if (type == "divisors") return read_divisors(rope, head_size / 2);
  if (type == "linear") {
    const LinearScaling linear{read_factor(rope)};
    stretch(positions, rope.optional_size(kOriginalPositions).value_or(positions), linear.factor);
    return linear;
  }
  if (type != "yarn") rope.refuse(rope_type_key(rope), "default, dynamic, linear, llama3 and yarn");
  const YarnScaling yarn = read_yarn(json, rope, positions);
  stretch(positions, yarn.original_positions, yarn.factor);
  return yarn;
}

}  // namespace

RopeConfig read_rope(const ConfigReader& json, int head_size, int& max_positions) {
  // Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters. A config may have all three.
  const std::optional<ConfigReader> older = json.section("rope_scaling");
  const std::optional<ConfigReader> newer = json.section("rope_parameters");
  for (const auto& source : {std::optional(json), older, newer}) check_one_rope_for_all_heads(source);

  const bool older_rules = older && older->has(rope_type_key(*older));
  RopeConfig rope{
      .theta = older_rules ? read_theta(json, {older, json, newer}) : read_theta(json, {older, newer, json}),
      .size = head_size};
  if (const auto& keys = older_rules ? older : newer)
    rope.scaling = read_scaling(json, *keys, head_size, max_positions);
  if (rope.theta == 1 && std::holds_alternative<YarnScaling>(rope.scaling)) {
    throw bad_input("config.json asks for YaRN, which needs a \"rope_theta\" above 1.");
  }
  return rope;
}

}  // namespace lockstep::families
