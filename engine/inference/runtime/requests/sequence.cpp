#include "engine/inference/runtime/requests/sequence.h"

#include <algorithm>

#include "engine/base/hash.h"

namespace lockstep {

TokenScores scores_of(const LogitSummary& summary, ChosenToken chosen, std::span<const ChosenToken> top, int count) {
  const auto score = [&](ChosenToken one) {
    return ScoredToken{.token = one.token, .logprob = one.logit - summary.log_sum_exp};
  };
  TokenScores scores{score(chosen)};
  scores.top_k.resize(std::min<size_t>(top.size(), count));
  std::ranges::transform(top.first(scores.top_k.size()), scores.top_k.begin(), score);
  return scores;
}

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
  if (task_->grammar) masks_.emplace(task_->grammar);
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
  tokens_.resize(length_);
  tokens_.insert(tokens_.end(), draft.begin(), draft.end());
  result_.drafted_tokens += static_cast<int>(draft.size());
}

void Sequence::request_masks(MaskPools& pools) {
  if (masks_) masks_->request(pools, result_.tokens, std::span(tokens_).subspan(length_));
}

std::optional<TokenChoice> Sequence::choice(const LogitSummary& summary, int row, int position) const {
  const auto mask = masks_ ? masks_->after(position - task_->prompt.size()) : std::span<const uint32_t>();
  return choice_after(std::span(tokens_).first(position), summary, row, mask);
}

std::optional<TokenChoice> Sequence::choice_after(std::span<const TokenId> tokens, const LogitSummary& summary, int row,
                                                  std::span<const uint32_t> mask) const {
  std::optional<LogitEdits> edits = logits_.value().edits_after(tokens, summary.best_token, mask);
  if (!edits) return std::nullopt;
  const auto position = static_cast<int>(tokens.size());
  return TokenChoice{row, &task_->sampling, std::move(*edits), random_draw(task_->seed, index(), position)};
}

TokenGenerated Sequence::advance(const LogitSummary& summary, ChosenToken chosen, std::span<const ChosenToken> top) {
  if (masks_ && !allows(masks_->after(result_.tokens.size()), chosen.token)) {
    throw bad_input("After {} tokens, the output format allows none that the model has and the other options leave.",
                    result_.tokens.size());
  }
  const double seconds = std::chrono::duration<double>(Clock::now() - arrival_).count();
  if (result_.first_token_seconds == 0) result_.first_token_seconds = seconds;
  result_.decode_seconds = seconds - result_.first_token_seconds;
  const AnswerToken token{chosen.token, chosen.logit - summary.log_sum_exp, summary.digest};
  append(token);
  TokenGenerated generated{.request = task_->id, .sequence = index(), .token = token};
  if (task_->top_logprobs) generated.scores = scores_of(summary, chosen, top, *task_->top_logprobs);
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

std::optional<FinishReason> Sequence::finish_reason() const {
  if (is_unanswered_) return FinishReason::Length;
  return stream_ ? stream_->finish_reason() : std::nullopt;
}

}  // namespace lockstep
