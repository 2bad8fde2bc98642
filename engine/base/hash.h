#pragma once

#include <cstdint>

#include "engine/base/portable.h"

namespace lockstep {

/// Scrambles 64 bits, one to one (the SplitMix64 finaliser).
LOCKSTEP_HOST_DEVICE constexpr uint64_t mix64(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

/// Folds `value` into `state`; the order of values matters.
LOCKSTEP_HOST_DEVICE constexpr uint64_t hash_combine(uint64_t state, uint64_t value) {
  return mix64(mix64(state + 0x9E3779B97F4A7C15ULL) ^ value);
}

/// The two halves of digest_term(). A sum of terms needs the factor only once.
inline constexpr uint64_t kDigestFactor = 0xBF58476D1CE4E5B9ULL;
LOCKSTEP_HOST_DEVICE constexpr uint64_t mix_element(uint32_t column, uint32_t bits) {
  const uint64_t term = ((uint64_t{column + 1} << 32) | bits) * 0x9E3779B97F4A7C15ULL;
  return term ^ (term >> 32);
}

/// One element's share of a digest. A digest is the wrapping sum of these, so it ignores split and order, and any
/// single changed element changes it. `column` counts in the whole tensor; `bits` are the element's, zero-extended.
LOCKSTEP_HOST_DEVICE constexpr uint64_t digest_term(uint32_t column, uint32_t bits) {
  return mix_element(column, bits) * kDigestFactor;
}

}  // namespace lockstep
