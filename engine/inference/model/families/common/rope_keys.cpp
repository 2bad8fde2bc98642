#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/exact_math.h"
#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {
namespace {

constexpr int kMaxScaledPositions = 1 << 24;  // Angles are made from float32 positions.
constexpr double kMaxAttentionFactor = 1000;
constexpr const char* kOriginalPositions = "original_max_position_embeddings";
constexpr const char* kRotatedShare = "partial_rotary_factor";

const char* rope_type_key(const ConfigReader& rope) { return rope.either("rope_type", "type"); }

/// From the first of `sources` that sets it.
double find_theta(const ConfigReader& json, std::initializer_list<std::optional<ConfigReader>> sources,
                  double fallback) {
  const auto* found = std::ranges::find_if(sources, [](const auto& each) { return each && each->has("rope_theta"); });
  return read_theta(found != sources.end() ? found->value_or(json) : json, "rope_theta", fallback);
}

void check_one_rope_for_all_layers(const std::optional<ConfigReader>& source) {
  if (!source) return;
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (source->has(layer_type)) source->refuse(layer_type, "one set of RoPE parameters for all layers");
  }
}

/// The elements of a head that are rotated, by the first of `sources` that says.
int read_rotated_size(std::initializer_list<std::optional<ConfigReader>> sources, int head_size,
                      std::optional<double> usual_share) {
  for (const std::optional<ConfigReader>& source : sources) {
    const std::optional<double> share = source ? source->optional_number(kRotatedShare) : std::nullopt;
    if (!source || !share || (!usual_share && share == 1.0)) continue;
    if (!usual_share) source->refuse(kRotatedShare, "1");
    const auto size = static_cast<int>(head_size * std::min(*share, 2.0));
    if (size < 2 || size > head_size || size % 2 != 0) source->refuse(kRotatedShare, "an even part of a head");
    return size;
  }
  return usual_share ? static_cast<int>(head_size * *usual_share) / 2 * 2 : head_size;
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

DivisorScaling read_divisors(const ConfigReader& rope, const char* key, int pairs) {
  const Json* list = rope.find_set(key);
  const auto is_sound = [](const Json& value) { return value.is_number() && value >= 1e-6 && value <= 1e38; };
  if (list == nullptr || !list->is_array() || std::ssize(*list) != pairs ||
      !std::all_of(list->begin(), list->end(), is_sound)) {
    rope.refuse(key, fmt::format("a list of {} values from 1e-6 to 1e38", pairs));
  }
  return {list->get<std::vector<float>>(), read_attention_factor(rope, 1)};
}

/// transformers changes from the short divisors to the long ones when a batch's longest sequence passes the original
/// positions. An answer may depend neither on its batch nor on the job's context, so a model that reaches further
/// always has the long ones.
DivisorScaling read_long_rope(const ConfigReader& json, const ConfigReader& rope, int pairs, int positions) {
  const int original = (json.has(kOriginalPositions) ? json : rope).integer(kOriginalPositions, 2, 4096);
  DivisorScaling scaling = read_divisors(rope, positions > original ? "long_factor" : "short_factor", pairs);
  const double factor = rope.has("factor") ? read_factor(rope) : static_cast<double>(positions) / original;
  if (!rope.has("attention_factor") && factor > 1) {
    scaling.attention_factor = std::sqrt(1 + exact::log(factor) / exact::log(original));
  }
  return scaling;
}

/// Pairs span the whole head, but only the first of them are rotated.
DivisorScaling read_proportional(const ConfigReader& rope, int pairs) {
  const double share = std::min(rope.optional_number(kRotatedShare).value_or(1), 1.0);
  DivisorScaling scaling{std::vector(pairs, std::numeric_limits<float>::infinity())};
  std::fill_n(scaling.divisors.begin(), static_cast<int>(share * pairs),
              rope.has("factor") ? static_cast<float>(read_factor(rope)) : 1);
  return scaling;
}

/// Those who add scaling to a config mostly leave "max_position_embeddings" at the length that it stretches.
void stretch(int& positions, int original, double factor) {
  positions = std::max(positions, static_cast<int>(std::min<double>(original * factor, kMaxScaledPositions)));
}

std::string read_type(const ConfigReader& rope) {
  return rope.has(rope_type_key(rope)) ? rope.text(rope_type_key(rope)) : "default";
}

RopeScaling read_scaling(const ConfigReader& json, const ConfigReader& rope, int head_size, int& positions) {
  const std::string type = read_type(rope);
  // Dynamic scaling sets in only past the model's positions, where it would depend on how a prompt is cut.
  if (type == "default" || type == "dynamic") return {};
  if (type == "llama3") return read_llama3(json, rope, positions);
  if (type == "divisors") return read_divisors(rope, "divisors", head_size / 2);
  if (type == "longrope" || type == "su") return read_long_rope(json, rope, head_size / 2, positions);
  if (type == "linear") {
    const LinearScaling linear{read_factor(rope)};
    stretch(positions, rope.optional_size(kOriginalPositions).value_or(positions), linear.factor);
    return linear;
  }
  if (type != "yarn") rope.refuse(rope_type_key(rope), "default, dynamic, linear, llama3, longrope and yarn");
  const YarnScaling yarn = read_yarn(json, rope, positions);
  stretch(positions, yarn.original_positions, yarn.factor);
  return yarn;
}

RopeConfig checked(RopeConfig rope) {
  if (rope.theta == 1 && std::holds_alternative<YarnScaling>(rope.scaling)) {
    throw bad_input("config.json asks for YaRN, which needs a \"rope_theta\" above 1.");
  }
  return rope;
}

bool names_type(const std::optional<ConfigReader>& rope) { return rope && rope->has(rope_type_key(*rope)); }

}  // namespace

double read_theta(const ConfigReader& json, const char* key, double fallback) {
  const double theta = json.number(key, fallback);
  if (theta < 1 || theta > 1e30) json.refuse(key, "values from 1 to 1e30");
  return theta;
}

// Version 5 of transformers moved rope_theta and rope_scaling into rope_parameters. A config may have all three.
std::optional<ConfigReader> find_rope_parameters(const ConfigReader& json, const RopeDefaults& defaults) {
  if (std::optional<ConfigReader> older = json.section("rope_scaling"); names_type(older)) return older;
  if (json.has("rope_parameters") || defaults.parameters == nullptr) return json.section("rope_parameters");
  return ConfigReader(defaults.parameters, "config.json");
}

RopeConfig read_rope(const ConfigReader& json, int head_size, int& max_positions, const RopeDefaults& defaults) {
  const std::optional<ConfigReader> older = json.section("rope_scaling");
  const std::optional<ConfigReader> newer = json.section("rope_parameters");
  for (const auto& source : {std::optional(json), older, newer}) check_one_rope_for_all_layers(source);

  RopeConfig rope{.theta = names_type(older) ? find_theta(json, {older, json, newer}, defaults.theta)
                                             : find_theta(json, {older, newer, json}, defaults.theta),
                  .size = read_rotated_size({older, newer, json}, head_size, defaults.rotated_share)};
  if (const std::optional<ConfigReader> keys = find_rope_parameters(json, defaults)) {
    rope.scaling = defaults.yarn_is_long_rope && read_type(*keys) == "yarn"
                       ? read_long_rope(json, *keys, rope.size / 2, max_positions)
                       : read_scaling(json, *keys, rope.size, max_positions);
  }
  return checked(rope);
}

RopeConfig read_rope_parameters(const ConfigReader& json, const std::optional<ConfigReader>& parameters, double theta,
                                int head_size, int& max_positions) {
  if (!parameters) return {.theta = theta, .size = head_size};
  RopeConfig rope{.theta = read_theta(*parameters, "rope_theta", theta), .size = head_size};
  if (read_type(*parameters) == "proportional") {
    rope.scaling = read_proportional(*parameters, head_size / 2);
  } else {
    rope.size = read_rotated_size({parameters}, head_size, std::nullopt);
    rope.scaling = read_scaling(json, *parameters, head_size, max_positions);
  }
  return checked(rope);
}

}  // namespace lockstep::families
