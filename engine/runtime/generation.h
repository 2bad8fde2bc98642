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

  /// Chooses the next token. `fetch_logits` copies the whole row, and is called only if the summary is not enough.
  TokenGenerated advance(const LogitSummary& summary, const std::function<std::span<const float>()>& fetch_logits);

  void note_cached_tokens(int count) { result_.cached_tokens = count; }

  TokenId last_token() const { return tokens_.back(); }
  bool ended() const { return ended_; }

  /// Ends it early, and returns the text that was still held back.
  TokenGenerated cancel();

  /// Once it has ended.
  SequenceFinished take_result();

 private:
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
