#pragma once

#include "engine/base/portable.h"

/// Exact GELU is x Φ(x), where Φ is the normal distribution function. Both back ends compute its tail Φ(-|x|) as
/// 2^P(|x|). P is a minimax fit that is within 4e-8 of the tail, and falls steadily to -∞, so it needs no clamp.
namespace lockstep {

inline constexpr int kGeluTerms = 9;

/// P's coefficients, from the highest power down.
LOCKSTEP_HOST_DEVICE constexpr float gelu_coefficient(int term) {
  const float coefficients[kGeluTerms] = {-1.78789446e-6F, 2.83805548e-5F, -1.41017605e-4F,
                                          -2.2951742e-4F,  7.16361776e-3F, -5.25517315e-2F,
                                          -0.459194243F,   -1.15110636F,   -1.0F};
  return coefficients[term];
}

}  // namespace lockstep
