#pragma once

#include <cstdint>

#include "engine/base/e4m3.h"

namespace lockstep {

/// In the 8-bit KV cache, a token's key in one head is E4M3 codes and one scale, and so is its value. The scale is the
/// least power of two from 2^-15 to 2^7 that brings every element within E4M3's range. A code times its scale is thus
/// exact in all three number types, and the cache has almost the range of float16.
///
/// `largest_bits` is the greatest magnitude_bits() of the elements. Nothing saturates: if one of them is NaN or beyond
/// 448 × 2^7 = 57,344, the scale is NaN.
LOCKSTEP_HOST_DEVICE inline float fp8_cache_scale(int32_t largest_bits) {
  if (largest_bits > float_bits(kLargestE4M3 * 0x1p7F)) return float_from_bits(0x7FC00000);
  if (largest_bits <= float_bits(kLargestE4M3 * 0x1p-15F)) return 0x1p-15F;
  // Subtracting the bits divides, to within the mantissa. Any mantissa that is left raises the exponent.
  return float_from_bits((largest_bits - float_bits(kLargestE4M3) + float_bits(1) + 0x7FFFFF) & 0x7F800000);
}

}  // namespace lockstep
