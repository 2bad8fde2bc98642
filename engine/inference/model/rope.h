#pragma once

#include <vector>

#include "engine/inference/model/config.h"

namespace lockstep {

/// Radians per position for each pair.
std::vector<float> rotary_frequencies(const RopeConfig& rope);

/// Attention::rotary for the first `positions`, with rows `stride` apart.
std::vector<float> rope_table(const RopeConfig& rope, int positions, int64_t stride);

}  // namespace lockstep
