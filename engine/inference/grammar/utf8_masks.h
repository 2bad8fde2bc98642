#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/inference/backend/token_mask.h"

namespace lockstep {

/// Keeps an answer valid UTF-8. xgrammar takes a surrogate or an overlong form for one character, where the text would
/// get several U+FFFD.
class Utf8Masks {
 public:
  /// What the text's last character still lacks.
  using State = uint8_t;
  static constexpr State kComplete = 0;

  explicit Utf8Masks(std::span<const std::string> spellings);

  const TokenMask& allowed(State state) const { return masks_[state]; }

  /// For a token that is allowed.
  State after(State state, TokenId token) const { return successors_[state][token]; }

 private:
  std::vector<TokenMask> masks_;
  std::vector<std::vector<State>> successors_;
};

}  // namespace lockstep
