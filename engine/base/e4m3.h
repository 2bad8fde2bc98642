#pragma once

#include <cstdint>
#include <cstring>

#include "engine/base/portable.h"

/// Rounding to the 8-bit float E4M3, for hosts and GPUs alike. It has no branch, so that loops over it vectorise.
namespace lockstep {

inline constexpr float kLargestE4M3 = 448;

LOCKSTEP_HOST_DEVICE inline int32_t float_bits(float value) {
  int32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

LOCKSTEP_HOST_DEVICE inline float float_from_bits(int32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

/// These have the order of the magnitudes, with NaN above infinity, so that a maximum cannot lose a NaN.
LOCKSTEP_HOST_DEVICE inline int32_t magnitude_bits(float value) { return float_bits(value) & 0x7FFFFFFF; }

/// The nearest code, for magnitudes up to kLargestE4M3. Ties go to the even one.
LOCKSTEP_HOST_DEVICE inline uint8_t round_to_e4m3(float value) {
  const int32_t magnitude = magnitude_bits(value);
  const int32_t normal = (magnitude - float_bits(0x1p-7F) + 0x7FFFF + (magnitude >> 20 & 1)) >> 20;
  // The last place of this sum is 2^-9, the step between subnormals, so the addition rounds for us.
  const int32_t subnormal = float_bits(float_from_bits(magnitude) + 0x1p14F) & 0xFF;
  const int32_t is_normal = -static_cast<int32_t>(magnitude >= float_bits(0x1p-6F));
  return static_cast<uint8_t>((normal & is_normal) | (subnormal & ~is_normal) | (float_bits(value) >> 24 & 0x80));
}

}  // namespace lockstep
