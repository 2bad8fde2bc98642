#include "engine/inference/runtime/requests/sequence.h"

#include <algorithm>

#include "engine/base/hash.h"

namespace lockstep {

Sequence::Sequence(std::shared_ptr<const Task> task, int sequence, const Tokenizer* tokenizer,
                   Clock::time_point arrival)
    : task_(std::move(task)),
      tokenizer_(tokenizer),
      length_(static_cast<int>(task_->prompt.size())),
      result_{
          .request = task_->id, .sequence = sequence, .seed = task_->seed, .sampled = task_->sampling.temperature > 0},
      arrival_(arrival) {}

void Sequence::begin() {
  if (logits_) return;
  tokens_.reserve(task_->max_length);
  tokens_.assign(task_->prompt.begin(), task_->prompt.end());
  logits_.emplace(*task_);
  if (tokenizer_ != nullptr) text_.emplace(*tokenizer_, task_->stops, !task_->is_chat);
}

bool Sequence::is_end(TokenId token) const { return std::ranges::count(task_->eos_tokens, token) > 0; }

void Sequence::restore(std::span<const AnswerToken> answer) {
  if (!answer.empty()) begin();
  for (const AnswerToken& token : answer) {
    if (ended_) {
      throw bad_input("Sequence {} cannot be taken up: it has {} tokens, and this request ends it after {}.",
                      sequence(), answer.size(), result_.tokens.size());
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
  return TokenChoice{row, &task_->sampling, std::move(*edits), random_draw(task_->seed, sequence(), position)};
}

TokenGenerated Sequence::advance(const LogitSummary& summary, ChosenToken chosen, std::span<const ChosenToken> top) {
  const double seconds = std::chrono::duration<double>(Clock::now() - arrival_).count();
  if (result_.first_token_seconds == 0) result_.first_token_seconds = seconds;
  result_.decode_seconds = seconds - result_.first_token_seconds;
  TokenGenerated generated = append({chosen.token, chosen.logit - summary.log_sum_exp, summary.digest});
  if (task_->top_logprobs) generated.scores = score(top, summary.log_sum_exp);
  return generated;
}

TokenGenerated Sequence::append(const AnswerToken& token) {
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
  TokenGenerated generated = emit(is_end(token.token) ? end(FinishReason::Stop) : continue_text(token.token));
  generated.token = token;
  return generated;
}

std::string Sequence::continue_text(TokenId token) {
  std::string text = text_ ? text_->push(token, /*may_stop=*/length_ > task_->min_length) : std::string();
  if (text_ && text_->stopped()) {
    text += end(FinishReason::Stop);
  } else if (length_ >= task_->max_length) {
    text += end(FinishReason::Length);
  }
  return text;
}

TokenScores Sequence::score(std::span<const ChosenToken> top, double log_sum_exp) const {
  const auto scored = [&](TokenId token, double logprob) {
    return ScoredToken{token, tokenizer_ != nullptr ? tokenizer_->bytes_of(token) : std::string(), logprob};
  };
  TokenScores scores{scored(last_token(), result_.logprobs.back())};
  for (const auto& [token, logit] : top.first(std::min<size_t>(top.size(), task_->top_logprobs.value_or(0)))) {
    scores.top_k.push_back(scored(token, logit - log_sum_exp));
  }
  return scores;
}

TokenGenerated Sequence::cancel() { return emit(end(FinishReason::Cancelled)); }

std::string Sequence::end(FinishReason reason) {
  ended_ = true;
  result_.reason = reason;
  return text_ ? text_->finish() : std::string();
}

TokenGenerated Sequence::emit(std::string text) {
  result_.text += text;
  return {task_->id, sequence(), std::move(text)};
}

}  // namespace lockstep
