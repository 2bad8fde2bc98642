#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/inference/runtime/requests/task.h"
#include "engine/inference/text/text_stream.h"

namespace lockstep {

/// Follows an answer token by token, for its text and for its end: at an EOS token, a stop string or the length limit.
/// Both depend on the task and the tokens alone, so two streams that follow one answer always agree.
class AnswerStream {
 public:
  /// With a null `tokenizer` there is no text, and no stop string is seen.
  AnswerStream(const Task& task, const Tokenizer* tokenizer);

  /// The text that is now certain. After the answer's last token, that is all the rest.
  std::string push(TokenId token);

  /// The text that is still held back, for an answer that is cut short.
  std::string flush() { return text_ ? text_->finish() : std::string(); }

  /// Nothing until the answer's last token has been pushed.
  std::optional<FinishReason> finish_reason() const { return finish_reason_; }

  bool ended_at_eos() const { return ended_at_eos_; }

  /// The one that ended the answer, or else empty.
  std::string_view stop_string() const { return text_ ? text_->stop_string() : std::string_view(); }

  /// As in TextStream. It needs a tokenizer.
  MarkedText with_special_tokens(std::string_view text) { return text_.value().with_special_tokens(text); }

 private:
  const Task& task_;
  int length_;  ///< With the prompt.
  std::optional<TextStream> text_;
  std::optional<FinishReason> finish_reason_;
  bool ended_at_eos_ = false;
};

}  // namespace lockstep
