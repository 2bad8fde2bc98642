#include "engine/inference/model/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <variant>

#include "engine/base/exact_math.h"
#include "engine/base/overloaded.h"

namespace lockstep {
namespace {

/// `kept` is the share of the frequency that is not slowed.
float blended(float frequency, double kept, double factor) {
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

double kept_by(const Llama3Scaling& scaling, float frequency) {
  const double turns = scaling.original_positions * double{frequency} / (2 * std::numbers::pi);
  return std::clamp(
      (turns - scaling.low_frequency_factor) / (scaling.high_frequency_factor - scaling.low_frequency_factor), 0.0,
      1.0);
}

double kept_by(const YarnScaling& scaling, const RopeConfig& rope, int pair) {
  const auto pair_that_makes = [&](double turns) {
    const double log_period = exact::log(scaling.original_positions / (2 * std::numbers::pi)) - exact::log(turns);
    return rope.size * log_period / (2 * exact::log(rope.theta));
  };
  const double fast = pair_that_makes(scaling.beta_fast);
  const double slow = pair_that_makes(scaling.beta_slow);
  const double first = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(scaling.truncate ? std::ceil(slow) : slow, rope.size - 1.0);
  return 1 - std::clamp((pair - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
}

float scaled(float frequency, const RopeConfig& rope, int pair) {
  return std::visit(
      Overloaded{
          [&](std::monostate) { return frequency; },
          [&](const LinearScaling& linear) { return frequency / static_cast<float>(linear.factor); },
          [&](const DivisorScaling& each) { return frequency / each.divisors.at(pair); },
          [&](const Llama3Scaling& llama) { return blended(frequency, kept_by(llama, frequency), llama.factor); },
          [&](const YarnScaling& yarn) { return blended(frequency, kept_by(yarn, rope, pair), yarn.factor); }},
      rope.scaling);
}

double attention_factor(const RopeScaling& scaling) {
  if (const auto* yarn = std::get_if<YarnScaling>(&scaling)) return yarn->attention_factor;
  const auto* each = std::get_if<DivisorScaling>(&scaling);
  return each != nullptr ? each->attention_factor : 1;
}

}  // namespace

// Frequencies and angles are rounded to float32 where transformers rounds them, since models were trained with that.
std::vector<float> rope_frequencies(const RopeConfig& rope) {
  std::vector<float> frequencies;
  for (int pair = 0; pair < rope.size / 2; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rope.size);
    const float frequency = 1.0F / static_cast<float>(exact::exp(exponent * exact::log(rope.theta)));
    frequencies.push_back(scaled(frequency, rope, pair));
  }
  return frequencies;
}

std::vector<float> rope_table(const RopeConfig& rope, int positions, int64_t stride) {
  const std::vector<float> frequencies = rope_frequencies(rope);
  const size_t pairs = frequencies.size();
  const auto magnitude = static_cast<float>(attention_factor(rope.scaling));
  std::vector<float> table(positions * stride);
  for (int position = 0; position < positions; ++position) {
    float* row = table.data() + position * stride;
    for (size_t pair = 0; pair < pairs; ++pair) {
      const auto [sine, cosine] = exact::sine_cosine(static_cast<float>(position) * frequencies[pair]);
      row[pair] = static_cast<float>(cosine) * magnitude;
      row[pairs + pair] = static_cast<float>(sine) * magnitude;
    }
  }
  return table;
}

}  // namespace lockstep
