#include "engine/model/rotary.h"

#include <algorithm>
#include <numbers>

#include "engine/base/exact_math.h"

namespace lockstep {
namespace {

float scaled(float frequency, const Llama3Scaling& scaling) {
  const double turns = scaling.original_positions * double{frequency} / (2 * std::numbers::pi);
  const double kept = std::clamp(
      (turns - scaling.low_frequency_factor) / (scaling.high_frequency_factor - scaling.low_frequency_factor), 0.0,
      1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / scaling.factor));
}

}  // namespace

// Frequencies and angles are rounded to float32 where transformers rounds them, since models were trained with that.
std::vector<float> rotary_frequencies(const RotaryConfig& rotary) {
  std::vector<float> frequencies;
  for (int pair = 0; pair < rotary.size / 2; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rotary.size);
    const float frequency = 1.0F / static_cast<float>(exact::exp(exponent * exact::log(rotary.theta)));
    frequencies.push_back(rotary.scaling ? scaled(frequency, *rotary.scaling) : frequency);
  }
  return frequencies;
}

std::vector<float> rotary_table(const RotaryConfig& rotary, int positions, int64_t stride) {
  const std::vector<float> frequencies = rotary_frequencies(rotary);
  const size_t pairs = frequencies.size();
  std::vector<float> table(positions * stride);
  for (int position = 0; position < positions; ++position) {
    float* row = table.data() + position * stride;
    for (size_t pair = 0; pair < pairs; ++pair) {
      const auto [sine, cosine] = exact::sine_cosine(static_cast<float>(position) * frequencies[pair]);
      row[pair] = static_cast<float>(cosine);
      row[pairs + pair] = static_cast<float>(sine);
    }
  }
  return table;
}

}  // namespace lockstep
