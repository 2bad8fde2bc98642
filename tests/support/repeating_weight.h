#pragma once

#include "engine/inference/backend/backend.h"

namespace lockstep::test {

/// A full-size quantised matrix of whole tiles. Packing is slow, so it repeats its first tiles, with a period that no
/// kernel's tiling has.
Weight repeating_weight(Backend& backend, const QuantFormat& format, int outputs, int inputs, DType type,
                        uint64_t seed);

}  // namespace lockstep::test
