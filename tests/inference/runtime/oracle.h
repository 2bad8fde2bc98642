#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "tests/inference/runtime/thread_job.h"

namespace lockstep::test {

/// Knows the answers. About every fifth token that it proposes is `wrong` instead, and it goes on past their ends.
class Oracle final : public Drafter {
 public:
  Oracle(const Outcome& plain, TokenId wrong) : wrong_(wrong) {
    for (const SequenceFinished& sequence : plain.sequences) {
      std::vector<TokenId>& text = texts_.emplace_back(sequence.prompt_tokens);
      text.insert(text.end(), sequence.tokens.begin(), sequence.tokens.end());
    }
  }

  std::vector<std::vector<DraftToken>> propose(std::span<const DraftQuery> queries, StepOutlook /*outlook*/) override {
    std::vector<std::vector<DraftToken>> drafts;
    for (const DraftQuery& query : queries) {
      const auto text = std::ranges::find_if(texts_, [&](const std::vector<TokenId>& known) {
        return std::ranges::mismatch(query.tokens, known).in1 == query.tokens.end();
      });
      std::vector<DraftToken>& draft = drafts.emplace_back();
      for (size_t at = query.tokens.size(); std::ssize(draft) < std::min(query.most, 6); ++at) {
        const bool right = text != texts_.end() && at < text->size() && random_() % 5 != 0;
        draft.push_back({right ? (*text)[at] : wrong_, 1});
      }
    }
    return drafts;
  }
  void forget(SequenceId /*sequence*/) override {}

 private:
  std::vector<std::vector<TokenId>> texts_;
  TokenId wrong_;
  std::mt19937 random_{1};
};

}  // namespace lockstep::test
