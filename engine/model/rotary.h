#pragma once

#include <vector>

#include "engine/model/config.h"

namespace lockstep {

/// Radians per position for each of the head_size / 2 pairs.
std::vector<float> rotary_frequencies(const RotaryConfig& rotary, int head_size);

/// Attention::rotary for the first `positions`, with rows `stride` apart.
std::vector<float> rotary_table(const RotaryConfig& rotary, int head_size, int positions, int64_t stride);

}  // namespace lockstep
