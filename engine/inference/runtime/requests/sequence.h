#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "engine/inference/backend/logits.h"
#include "engine/inference/runtime/requests/answer_stream.h"
#include "engine/inference/runtime/requests/logit_processor.h"
#include "engine/inference/runtime/requests/mask_pool.h"

namespace lockstep {

/// `top` has at least `count` of the row's largest logits.
TokenScores scores_of(const LogitSummary& summary, ChosenToken chosen, std::span<const ChosenToken> top, int count);

/// One sequence of a task as it grows: its tokens, how the next is chosen, and when it ends. Its reports lack all text,
/// which the OutputProcessor adds.
class Sequence {
 public:
  using Clock = std::chrono::steady_clock;

  /// `tokenizer` serves only to find stop strings, and may be null.
  Sequence(std::shared_ptr<const Task> task, int index, const Tokenizer* tokenizer, Clock::time_point arrival);

  const Task& task() const { return *task_; }
  int index() const { return result_.sequence; }  ///< Among those of its task.

  /// Must come before its first step, and may be repeated. Until then it holds no copy of the prompt, so that many
  /// sequences can wait.
  void begin();

  /// Takes up an answer that an earlier job began, which may end it. One that goes on past its end is bad input.
  void restore(std::span<const AnswerToken> answer);

  /// The longest draft that the length limit leaves room for.
  int most_drafted() const { return std::max(task_->max_length - length_ - 1, 0); }

  /// Guesses at the next tokens, in place of any earlier. They stand until advance() gets another token than the next
  /// of them.
  void assume(std::span<const TokenId> draft);

  /// For a step that is to choose its next tokens, after assume(). A free answer needs no masks.
  void request_masks(MaskPools& pools);
  bool has_masks_by(Clock::time_point deadline) const { return !masks_ || masks_->arrive_by(deadline); }

  /// What the back end must work out for the token at `position`: the next, or one that follows a token of the draft.
  /// Nothing if that is the summary's best. It needs the masks, and throws if they could not be made.
  std::optional<TokenChoice> choice(const LogitSummary& summary, int row, int position) const;

  /// The same for a drafter's guess at what follows `tokens`, which begin with the sequence's own.
  std::optional<TokenChoice> choice_after(std::span<const TokenId> tokens, const LogitSummary& summary, int row,
                                          std::span<const uint32_t> mask = {}) const;

  /// Appends the next token. `top` has at least the largest logits that the task asks for. Throws bad input
  /// if other options have ruled out all that the grammar allows.
  TokenGenerated advance(const LogitSummary& summary, ChosenToken chosen, std::span<const ChosenToken> top);

  /// For a task that wants no answer, once the prompt has been read.
  void end_unanswered() { is_unanswered_ = true; }

  /// With the prompt, and without the draft.
  std::span<const TokenId> tokens() const { return std::span(tokens_).first(length_); }

  /// The count may reach into a restored answer.
  void note_cached_tokens(int count) {
    result_.cached_tokens = std::min(count, static_cast<int>(task_->prompt.size()));
  }

  TokenId last_token() const { return tokens().back(); }
  bool ended() const { return finish_reason().has_value(); }

  /// A sequence that has not ended counts as cancelled.
  SequenceFinished take_result();

 private:
  std::optional<FinishReason> finish_reason() const;
  void append(const AnswerToken& token);

  std::shared_ptr<const Task> task_;
  const Tokenizer* tokenizer_;
  std::vector<TokenId> tokens_;  ///< The prompt, the answer and the draft.
  int length_;                   ///< Of the first two.
  std::optional<LogitProcessor> logits_;
  std::optional<AnswerStream> stream_;
  std::optional<SequenceMasks> masks_;
  bool is_unanswered_ = false;
  SequenceFinished result_;
  Clock::time_point arrival_;
};

}  // namespace lockstep
