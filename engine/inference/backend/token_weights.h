#pragma once

#include <span>

#include "engine/inference/backend/sampler.h"

/// The parts of sampling. A weight is a probability up to a common factor: 1 for the most likely
/// token, and 0 for one that is ruled out.
namespace lockstep {

struct ScoreLimits {
  float lowest;  ///< Tokens that score less are ruled out.
  float best;
};

/// From a difference of scores to the binary logarithm of a weight.
float weight_factor(double temperature);

float highest(std::span<const float> scores);

void weigh(std::span<const float> scores, ScoreLimits limits, double temperature, std::span<float> weights);

/// Keeps the fewest of the heaviest tokens that have `top_p` of the weight, and at least one. Of equals, the first.
void keep_nucleus(std::span<float> weights, double top_p);

void drop_lighter(std::span<float> weights, float least);

/// The token at which the running sum of the weights passes `draw` of their total.
TokenId pick(std::span<const float> weights, double draw);

}  // namespace lockstep
