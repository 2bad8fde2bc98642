#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/api/token.h"

namespace lockstep {

/// The tokens that may come next: token t is allowed if bit t % 32 of word t / 32 is set.
using TokenMask = std::vector<uint32_t>;

inline constexpr int kMaskWordTokens = 32;

inline bool allows(std::span<const uint32_t> mask, TokenId token) {
  return token / kMaskWordTokens < std::ssize(mask) &&
         (mask[token / kMaskWordTokens] >> token % kMaskWordTokens & 1) != 0;
}

/// A token beyond the mask stays ruled out.
inline void set_allowed(TokenMask& mask, TokenId token, bool allowed) {
  if (token / kMaskWordTokens >= std::ssize(mask)) return;
  uint32_t& word = mask[token / kMaskWordTokens];
  const uint32_t bit = 1U << token % kMaskWordTokens;
  word = allowed ? word | bit : word & ~bit;
}

}  // namespace lockstep
