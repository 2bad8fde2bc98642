#pragma once

#include <array>
#include <map>

#include "engine/inference/runtime/speculation/drafter.h"

namespace lockstep {

/// Finds an earlier place where a growing text ran as its end does, and guesses that it goes on as it did there.
///
/// Every new token shows whether the guess was right, whether or not a step verified it. So the chances are learned
/// from the text for free, and where guesses miss, none is proposed. A token takes constant time on average.
class TextLookup {
 public:
  /// `tokens` extend those of the last call.
  std::vector<DraftToken> propose(std::span<const TokenId> tokens, int most);

 private:
  /// How guesses have fared, with older ones fading.
  struct Tally {
    double hits = 0;
    double guesses = 0;
  };

  void grow_index(std::span<const TokenId> tokens);
  void index_end(std::span<const TokenId> tokens);
  void follow(std::span<const TokenId> tokens);
  void search(std::span<const TokenId> tokens);
  double hit_rate(int matched) const;

  std::vector<int32_t> index_;    ///< By the hash of a few tokens: the position after they last stood, or 0.
  size_t known_ = 0;              ///< Tokens taken in so far.
  int source_ = 0;                ///< Where the guess for the next token stands,
  int matched_ = 0;               ///< and how many tokens before it agree with the text's end. 0 for no guess.
  std::array<Tally, 5> tallies_;  ///< For matches of 1, 2, 4, 8 and 16 tokens or more.
};

/// Drafts from each sequence's own prompt and text.
class LookupDrafter final : public Drafter {
 public:
  std::vector<std::vector<DraftToken>> propose(std::span<const DraftQuery> queries, StepOutlook outlook) override;
  void forget(SequenceId sequence) override { lookups_.erase(sequence); }

 private:
  std::map<SequenceId, TextLookup> lookups_;
};

}  // namespace lockstep
