#include "engine/inference/runtime/requests/answer_stream.h"

#include <algorithm>

namespace lockstep {

AnswerStream::AnswerStream(const Task& task, const Tokenizer* tokenizer)
    : task_(task), length_(static_cast<int>(task.prompt.size())) {
  if (tokenizer != nullptr) text_.emplace(*tokenizer, task.stops, task.continues_text);
}

std::string AnswerStream::push(TokenId token) {
  ++length_;
  ended_at_eos_ = std::ranges::count(task_.eos_tokens, token) > 0;
  std::string text =
      text_ && !ended_at_eos_ ? text_->push(token, /*may_stop=*/length_ > task_.min_length) : std::string();
  if (ended_at_eos_ || (text_ && text_->stopped())) {
    finish_reason_ = FinishReason::Stop;
  } else if (length_ >= task_.max_length) {
    finish_reason_ = FinishReason::Length;
  }
  if (finish_reason_) text += flush();
  return text;
}

}  // namespace lockstep
