#include "engine/inference/backend/token_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numbers>
#include <numeric>
#include <vector>

namespace lockstep {
namespace {

// Reductions keep this many partial results, so that the compiler can use vectors without reordering anything.
constexpr size_t kLanes = 16;
constexpr size_t kBlockTokens = 256;

template <typename Combine>
float reduce(std::span<const float> values, float identity, Combine combine) {
  std::array<float, kLanes> lanes{};
  lanes.fill(identity);
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) {
    for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = combine(lanes[lane], values[lane]);
  }
  return std::accumulate(lanes.begin(), lanes.end(), std::accumulate(values.begin(), values.end(), identity, combine),
                         combine);
}

/// 2^x for x up to 0, within two parts in ten million and without libm. 0 below -100.
float power_of_two(float x) {
  constexpr float kLeast = -100;
  constexpr float kShift = 0x1.8p23F;
  const float shifted = (x < kLeast ? kLeast : x) + kShift;  // leaves the nearest integer in the low bits
  const float rest = (x - (shifted - kShift)) * std::numbers::ln2_v<float>;
  const float series =
      1 +
      rest * (1 + rest * (0.5F + rest * (1 / 6.0F + rest * (1 / 24.0F + rest * (1 / 120.0F + rest * (1 / 720.0F))))));
  return x < kLeast ? 0 : series * std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
}

}  // namespace

float weight_factor(double temperature) {
  return static_cast<float>(std::clamp<double>(std::numbers::log2e / temperature, std::numeric_limits<float>::min(),
                                               std::numeric_limits<float>::max()));
}

float highest(std::span<const float> scores) {
  return reduce(scores, -std::numeric_limits<float>::infinity(), [](float a, float b) { return a > b ? a : b; });
}

void weigh(std::span<const float> scores, ScoreLimits limits, double temperature, std::span<float> weights) {
  const float factor = weight_factor(temperature);
  for (size_t token = 0; token < scores.size(); ++token) {
    const float weight = power_of_two((scores[token] - limits.best) * factor);
    weights[token] = scores[token] >= limits.lowest ? weight : 0;
  }
}

void drop_lighter(std::span<float> weights, float least) {
  for (float& weight : weights) weight = weight < least ? 0 : weight;
}

// Sorting a whole vocabulary would take longer than a step. So the weights are added up in narrow bins, and only the
// bin in which the nucleus ends is sorted.
void keep_nucleus(std::span<float> weights, double top_p) {
  constexpr int kBinShift = 17;  // 64 bins for each halving
  const auto bin_of = [](float weight) { return std::bit_cast<uint32_t>(weight) >> kBinShift; };
  std::vector<double> masses(bin_of(1) + 1);
  for (const float weight : weights) {
    if (weight > 0) masses[bin_of(weight)] += weight;
  }
  double missing = top_p * std::accumulate(masses.rbegin(), masses.rend(), 0.0);
  uint32_t last_bin = bin_of(1);
  while (last_bin > 0 && masses[last_bin] < missing) missing -= masses[last_bin--];
  if (last_bin == 0) return;

  drop_lighter(weights, std::bit_cast<float>(last_bin << kBinShift));
  std::vector<float*> edge;
  for (float& weight : weights) {
    if (bin_of(weight) == last_bin) edge.push_back(&weight);
  }
  std::ranges::sort(edge, [](const float* a, const float* b) { return *a != *b ? *a > *b : a < b; });
  for (float* weight : edge) {
    if (missing <= 0 && weight != edge.front()) *weight = 0;
    missing -= *weight;
  }
}

TokenId pick(std::span<const float> weights, double draw) {
  const auto block_at = [&](size_t first) {
    return weights.subspan(first, std::min(kBlockTokens, weights.size() - first));
  };
  std::vector<float> block_sums;
  for (size_t first = 0; first < weights.size(); first += kBlockTokens)
    block_sums.push_back(reduce(block_at(first), 0, std::plus{}));
  double remaining = draw * std::accumulate(block_sums.begin(), block_sums.end(), 0.0);

  // Rounding can leave a little over at the end, which then goes to the last that has any weight.
  const auto find_in = [&](std::span<const float> parts) {
    size_t found = 0;
    double before_found = remaining;
    for (size_t i = 0; i < parts.size() && remaining >= 0; remaining -= parts[i++]) {
      if (parts[i] == 0) continue;
      found = i;
      before_found = remaining;
    }
    remaining = before_found;
    return found;
  };
  const size_t first = find_in(block_sums) * kBlockTokens;
  return static_cast<TokenId>(first + find_in(block_at(first)));
}

}  // namespace lockstep
