#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

/// Rounds a row of weights to integers from -127 to 127, and returns the scale that turns them back. The result is the
/// same on every host. A row with a NaN or an infinity gets such a scale, so that the fault reaches the output.
float quantize_row(std::span<const float> row, int8_t* out);

}  // namespace lockstep
