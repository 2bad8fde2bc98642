#include "engine/runtime/generation.h"

#include <algorithm>

#include "engine/base/hash.h"

namespace lockstep {

Generation::Generation(std::shared_ptr<const Task> task, int sequence, const Tokenizer* tokenizer,
                       Clock::time_point arrival)
    : task_(std::move(task)),
      tokens_(task_->prompt),
      result_{.request = task_->id, .sequence = sequence, .seed = task_->seed},
      arrival_(arrival) {
  if (tokenizer != nullptr) text_.emplace(*tokenizer, task_->stop, !task_->is_chat);
}

TokenGenerated Generation::advance(const LogitSummary& summary,
                                   const std::function<std::span<const float>()>& fetch_logits) {
  const Task& task = *task_;
  const auto is_end = [&](TokenId token) { return std::ranges::count(task.end_tokens, token) > 0; };
  const int position = static_cast<int>(tokens_.size());
  const bool may_end = position >= task.min_length;

  TokenId token = summary.best_token;
  float logit = summary.best_logit;
  if (!task.sampling.is_plain_greedy() || (!may_end && is_end(token))) {
    const std::span<const float> logits = fetch_logits();
    token = choose_token(logits, task.sampling, tokens_, may_end ? std::span<const TokenId>() : task.end_tokens,
                         random_draw(task.seed, sequence(), position));
    logit = logits[token];
  }

  const double seconds = std::chrono::duration<double>(Clock::now() - arrival_).count();
  if (result_.tokens.empty()) result_.first_token_seconds = seconds;
  result_.decode_seconds = seconds - result_.first_token_seconds;
  result_.tokens.push_back(token);
  result_.logprobs.push_back(logit - summary.log_sum_exp);
  result_.logits_digest = hash_combine(result_.logits_digest, summary.digest);
  tokens_.push_back(token);

  if (is_end(token)) return emit(end(FinishReason::Stop));
  std::string text = text_ ? text_->push(token) : std::string();
  if (text_ && text_->stopped()) {
    text += end(FinishReason::Stop);
  } else if (position + 1 >= task.max_length) {
    text += end(FinishReason::Length);
  }
  return emit(std::move(text));
}

TokenGenerated Generation::cancel() { return emit(end(FinishReason::Cancelled)); }

std::string Generation::end(FinishReason reason) {
  ended_ = true;
  result_.reason = reason;
  return text_ ? text_->finish() : std::string();
}

TokenGenerated Generation::emit(std::string text) {
  result_.text += text;
  return {task_->id, sequence(), std::move(text)};
}

SequenceFinished Generation::take_result() {
  result_.prompt_tokens = task_->prompt;
  return std::move(result_);
}

}  // namespace lockstep
