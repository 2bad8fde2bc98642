#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "engine/backend/logits.h"
#include "engine/runtime/intake.h"
#include "engine/text/text_stream.h"

namespace lockstep {

/// One sequence of a task as it grows: its tokens, its text, and when it ends.
class Generation {
 public:
  using Clock = std::chrono::steady_clock;

  /// `tokenizer` may be null, and then there is no text.
  Generation(std::shared_ptr<const Task> task, int sequence, const Tokenizer* tokenizer, Clock::time_point arrival);

  const Task& task() const { return *task_; }
  int sequence() const { return result_.sequence; }

  /// Takes up an answer that an earlier job began, which may end it.
  void restore(std::span<const AnswerToken> answer);

  /// What the back end must work out for the next token; nothing if that is the summary's best. It is valid until
  /// advance().
  std::optional<TokenChoice> choice(const LogitSummary& summary, int row) const;

  /// Appends the next token. `fetch_logits` copies the whole row, and is called only for the likeliest tokens.
  TokenGenerated advance(const LogitSummary& summary, ChosenToken chosen,
                         const std::function<std::span<const float>()>& fetch_logits);

  /// With the prompt.
  const std::vector<TokenId>& tokens() const { return tokens_; }

  void note_cached_tokens(int count) { result_.cached_tokens = count; }

  TokenId last_token() const { return tokens_.back(); }
  bool ended() const { return ended_; }

  /// Ends it early, and returns the text that was still held back.
  TokenGenerated cancel();

  /// Once it has ended.
  SequenceFinished take_result();

 private:
  bool is_end(TokenId token) const;
  TokenGenerated append(const AnswerToken& token);
  std::string end(FinishReason reason);
  std::string continue_text(TokenId token);
  TokenGenerated emit(std::string text);
  TokenScores score(std::span<const float> logits, double log_sum_exp) const;

  std::shared_ptr<const Task> task_;
  const Tokenizer* tokenizer_;
  std::vector<TokenId> tokens_;  ///< With the prompt.
  std::optional<TextStream> text_;
  SequenceFinished result_;
  Clock::time_point arrival_;
  bool ended_ = false;
};

}  // namespace lockstep
