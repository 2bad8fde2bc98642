#include "engine/inference/runtime/requests/sequence.h"

#include <algorithm>

#include "engine/base/hash.h"

namespace lockstep {

Sequence::Sequence(std::shared_ptr<const Task> task, int index, const Tokenizer* tokenizer, Clock::time_point arrival)
    : task_(std::move(task)),
      tokenizer_(tokenizer),
      length_(static_cast<int>(task_->prompt.size())),
      result_{.request = task_->id, .sequence = index, .seed = task_->seed, .sampled = task_->sampling.temperature > 0},
      arrival_(arrival) {}

void Sequence::begin() {
  if (logits_) return;
  tokens_.reserve(task_->max_length);
  tokens_.assign(task_->prompt.begin(), task_->prompt.end());
  logits_.emplace(*task_);
  // Whether a sequence goes on must be known before the next step is planned, or steps would depend on timing. So an
  // answer that has stop strings to look for is detokenized here too.
  stream_.emplace(*task_, task_->stops.empty() ? nullptr : tokenizer_);
}

void Sequence::restore(std::span<const AnswerToken> answer) {
  if (!answer.empty()) begin();
  for (const AnswerToken& token : answer) {
    if (ended()) {
      throw bad_input("Sequence {} cannot be taken up: it has {} tokens, and this request ends it after {}.", index(),
                      answer.size(), result_.tokens.size());
    }
    append(token);
  }
}

void Sequence::assume(std::span<const TokenId> draft) {
  tokens_.insert(tokens_.end(), draft.begin(), draft.end());
  result_.drafted_tokens += static_cast<int>(draft.size());
}

std::optional<TokenChoice> Sequence::choice(const LogitSummary& summary, int row, int position) const {
  std::optional<LogitEdits> edits = logits_.value().edits_after(std::span(tokens_).first(position), summary.best_token);
  if (!edits) return std::nullopt;
  return TokenChoice{row, &task_->sampling, std::move(*edits), random_draw(task_->seed, index(), position)};
}

TokenGenerated Sequence::advance(const LogitSummary& summary, ChosenToken chosen, std::span<const ChosenToken> top) {
  const double seconds = std::chrono::duration<double>(Clock::now() - arrival_).count();
  if (result_.first_token_seconds == 0) result_.first_token_seconds = seconds;
  result_.decode_seconds = seconds - result_.first_token_seconds;
  const AnswerToken token{chosen.token, chosen.logit - summary.log_sum_exp, summary.digest};
  append(token);
  TokenGenerated generated{.request = task_->id, .sequence = index(), .token = token};
  if (task_->top_logprobs) generated.scores = score(top, summary.log_sum_exp);
  return generated;
}

void Sequence::append(const AnswerToken& token) {
  result_.tokens.push_back(token.token);
  result_.logprobs.push_back(token.logprob);
  result_.logits_digest = hash_combine(result_.logits_digest, token.logits_digest);
  if (length_ < std::ssize(tokens_) && tokens_[length_] == token.token) {
    ++result_.accepted_tokens;
  } else {
    tokens_.resize(length_);
    tokens_.push_back(token.token);
  }
  ++length_;
  logits_.value().accept(token.token);
  stream_.value().push(token.token);
}

SequenceFinished Sequence::take_result() {
  result_.reason = finish_reason().value_or(FinishReason::Cancelled);
  return std::move(result_);
}

TokenScores Sequence::score(std::span<const ChosenToken> top, double log_sum_exp) const {
  TokenScores scores{{.token = last_token(), .logprob = result_.logprobs.back()}};
  top = top.first(std::min<size_t>(top.size(), task_->top_logprobs.value_or(0)));
  scores.top_k.reserve(top.size());
  for (const auto& [token, logit] : top) scores.top_k.push_back({.token = token, .logprob = logit - log_sum_exp});
  return scores;
}

}  // namespace lockstep
