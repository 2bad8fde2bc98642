#include "engine/inference/model/weights/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

// Both loops are free of branches and library calls, so that the compiler vectorises them for any processor.
namespace lockstep {
namespace {

constexpr float kLargest = 127;

/// Magnitudes rise with their bits, and those of NaN are the highest.
float largest_magnitude(std::span<const float> row) {
  int32_t largest = 0;
  for (const float weight : row) largest = std::max(largest, std::bit_cast<int32_t>(weight) & 0x7FFFFFFF);
  return std::bit_cast<float>(largest);
}

/// The last place of this sum is 1, so the addition rounds to nearest, and leaves the integer in the lowest bits.
int8_t round_to_byte(float value) { return static_cast<int8_t>(std::bit_cast<int32_t>(value + 0x1.8p23F)); }

}  // namespace

float quantize_row(std::span<const float> row, int8_t* out) {
  const float scale = largest_magnitude(row) / kLargest;
  if (!std::isnormal(scale)) {
    std::fill_n(out, row.size(), 0);
    return scale;
  }
  const float inverse = 1 / scale;
  for (size_t i = 0; i < row.size(); ++i) out[i] = round_to_byte(row[i] * inverse);
  return scale;
}

}  // namespace lockstep
