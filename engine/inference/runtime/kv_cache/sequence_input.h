#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/api/token.h"

namespace lockstep {

using SequenceId = int64_t;

/// The key by which a sequence's prefixes are cached. Whatever changes the cache's contents for a sequence, or who may
/// reuse them, belongs here: the scheduler passes all of it on, and looks only at the tokens.
struct SequenceInput {
  std::shared_ptr<const std::vector<TokenId>> prompt;  ///< Shared by the sequences of a request.
  std::vector<TokenId> answer;                         ///< So far.
  uint64_t cache_salt = 0;

  /// While a prompt is being scored: the first position whose logits are still needed, which the cache cannot give.
  std::optional<int> first_scored;

  int size() const { return static_cast<int>(prompt->size() + answer.size()); }

  void copy_tokens(int first, std::span<TokenId> out) const {
    for (size_t position = first; TokenId & token : out) {
      token = position < prompt->size() ? (*prompt)[position] : answer[position - prompt->size()];
      ++position;
    }
  }
};

}  // namespace lockstep
