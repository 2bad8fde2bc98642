#pragma once

#include <vector>

#include "engine/inference/model/config.h"

namespace lockstep {

/// Radians per position for each pair.
std::vector<float> rotary_frequencies(const RotaryConfig& rotary);

/// Attention::rotary for the first `positions`, with rows `stride` apart.
std::vector<float> rotary_table(const RotaryConfig& rotary, int positions, int64_t stride);

}  // namespace lockstep
