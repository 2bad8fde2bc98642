#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/backend/batch.h"

namespace lockstep::tokens {

struct AddedToken {
  TokenId id = 0;
  bool takes_space_before = false;
  bool takes_space_after = false;
  bool whole_word_only = false;
};

/// A stretch of text that is one added token, or that holds none and is not empty.
struct Segment {
  std::string_view text;
  std::optional<TokenId> token;
};

/// Tokens that are cut out of a text as they stand, before the rest is split and merged.
class AddedTokens {
 public:
  void add(std::string_view content, const AddedToken& token);

  /// The leftmost token wins, and then the longest.
  std::vector<Segment> cut(std::string_view text) const;

 private:
  struct Node {
    std::map<char, size_t> children;
    std::optional<AddedToken> token;
  };

  struct Match {
    const AddedToken* token = nullptr;
    size_t bytes = 0;
  };

  Match longest_at_start(std::string_view text) const;

  std::vector<Node> trie_{1};
};

}  // namespace lockstep::tokens
