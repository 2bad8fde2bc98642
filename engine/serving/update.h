#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/api/request.h"

/// A call's answers, in the compact form in which the server holds them until the client takes them.
namespace lockstep {

struct TokenSpelling {
  TokenId id = 0;
  std::string bytes;
};

struct Score {
  const TokenSpelling* token = nullptr;
  double logprob = 0;
};

/// Of one position: the chosen token, and then the most likely in falling order.
using Scores = std::vector<Score>;

/// Keeps each token's spelling once for all the Scores that it makes. Other threads may read those while it grows.
class SpellingTable {
 public:
  Scores compact(const TokenScores& scores);

 private:
  std::unordered_map<TokenId, TokenSpelling> spellings_;
};

/// A finished sequence.
struct Answer {
  std::shared_ptr<const std::vector<TokenId>> prompt_tokens;  ///< Shared by the answers to one prompt.
  std::vector<TokenId> tokens;
  uint64_t logits_digest = 0;
  uint64_t seed = 0;
  int cached_tokens = 0;
  FinishReason reason = FinishReason::Length;
  int reasoning_tokens = 0;
  std::string stop_string;
  std::shared_ptr<const std::string> recipe;  ///< The job's, as JSON. A batch keeps that elsewhere.
};

/// A token of a choice, or its end. The texts of a choice's updates add up to its answer.
struct Update {
  int choice = 0;
  std::string text;
  Scores scores;
  std::unique_ptr<Answer> end;
  AnswerParts parts;           ///< In place of the text, if a parser reads the answer.
  int prompt_length = 0;       ///< With the first token of a stream.
  bool scores_prompt = false;  ///< It has only the scores of the prompt's next token.

  /// Takes a report's parts, or else its text.
  void set_text(const auto& report) {
    if (report.parts) {
      parts = *report.parts;
    } else {
      text = report.text;
    }
  }

  /// The parts, or else the text as content.
  AnswerParts take_parts();

  /// The memory that it takes, without what it shares.
  size_t bytes() const;
};

/// The end of a choice. Unless it `was_streamed`, that has all of its answer.
Update last_update(int choice, const SequenceFinished& sequence,
                   std::shared_ptr<const std::vector<TokenId>> prompt_tokens, bool was_streamed);

}  // namespace lockstep
