#pragma once

#include <cstddef>
#include <vector>

#include "engine/inference/backend/batch.h"

namespace lockstep {

/// A set of token ids, with one bit for each.
class TokenSet {
 public:
  void insert(TokenId token) {
    if (static_cast<size_t>(token) >= bits_.size()) bits_.resize(token + 1);
    bits_[token] = true;
  }

  bool contains(TokenId token) const { return static_cast<size_t>(token) < bits_.size() && bits_[token]; }

 private:
  std::vector<bool> bits_;
};

}  // namespace lockstep
