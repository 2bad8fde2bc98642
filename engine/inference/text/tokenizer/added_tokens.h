#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/inference/text/marked_text.h"
#include "engine/inference/text/token_set.h"

namespace lockstep::tokens {

struct AddedToken {
  TokenId id = 0;
  bool takes_space_before = false;
  bool takes_space_after = false;
  bool whole_word_only = false;
  size_t prefix_bytes = 0;  ///< What the normalizer put before its text. A message's last space may match that.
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

  /// The leftmost token wins, and then the longest. One of `controls` counts only if none of its bytes is marked.
  std::vector<Segment> cut(MarkedView input, const TokenSet& controls) const;

 private:
  struct Node {
    std::map<char, size_t> children;
    std::optional<AddedToken> token;
  };

  struct Match {
    const AddedToken* token = nullptr;
    size_t bytes = 0;
  };

  Match longest_at(MarkedView text, size_t start, const TokenSet& controls) const;

  std::vector<Node> trie_{1};
};

}  // namespace lockstep::tokens
