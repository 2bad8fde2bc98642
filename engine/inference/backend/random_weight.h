#pragma once

#include "engine/base/hash.h"

namespace lockstep {

/// The made-up weight at a place in a tensor, uniform in centre ± spread. It depends on the place alone, so every
/// split and both back ends get the same model.
LOCKSTEP_HOST_DEVICE inline float random_weight(uint64_t key, uint32_t row, uint32_t column, float centre,
                                                float spread) {
  const uint64_t bits = mix64(key + ((uint64_t{row} << 32) | column) * 0x9E3779B97F4A7C15ULL);
  return centre + spread * (static_cast<float>(bits >> 40) * 0x1p-23F - 1.0F);
}

}  // namespace lockstep
