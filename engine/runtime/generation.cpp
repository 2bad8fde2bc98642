#include "engine/runtime/generation.h"

#include <algorithm>

#include "engine/base/hash.h"

namespace lockstep {

Generation::Generation(std::shared_ptr<const Task> task, int sequence, const Tokenizer* tokenizer,
                       Clock::time_point arrival)
    : task_(std::move(task)),
      tokenizer_(tokenizer),
      tokens_(task_->prompt),
      length_(static_cast<int>(tokens_.size())),
      result_{
          .request = task_->id, .sequence = sequence, .seed = task_->seed, .sampled = task_->sampling.temperature > 0},
      arrival_(arrival) {
  if (tokenizer != nullptr) text_.emplace(*tokenizer, task_->stop, !task_->is_chat);
}

bool Generation::is_end(TokenId token) const { return std::ranges::count(task_->end_tokens, token) > 0; }

void Generation::restore(std::span<const AnswerToken> answer) {
  for (const AnswerToken& token : answer) {
    if (ended_) {
      throw bad_input("Sequence {} cannot be taken up: it has {} tokens, and this request ends it after {}.",
                      sequence(), answer.size(), result_.tokens.size());
    }
    append(token);
  }
}

void Generation::assume(std::span<const TokenId> draft) {
  tokens_.insert(tokens_.end(), draft.begin(), draft.end());
  result_.drafted_tokens += static_cast<int>(draft.size());
}

std::optional<TokenChoice> Generation::choice(const LogitSummary& summary, int row, int position) const {
  const bool may_end = position >= task_->min_length;
  if (task_->sampling.is_plain_greedy() && (may_end || !is_end(summary.best_token))) return std::nullopt;
  return TokenChoice{.row = row,
                     .sampling = &task_->sampling,
                     .seen = std::span(tokens_).first(position),
                     .prompt_length = task_->prompt.size(),
                     .forbidden = may_end ? std::span<const TokenId>() : task_->end_tokens,
                     .draw = random_draw(task_->seed, sequence(), position)};
}

TokenGenerated Generation::advance(const LogitSummary& summary, ChosenToken chosen,
                                   const std::function<std::span<const float>()>& fetch_logits) {
  const double seconds = std::chrono::duration<double>(Clock::now() - arrival_).count();
  if (result_.first_token_seconds == 0) result_.first_token_seconds = seconds;
  result_.decode_seconds = seconds - result_.first_token_seconds;
  TokenGenerated generated = append({chosen.token, chosen.logit - summary.log_sum_exp, summary.digest});
  if (task_->top_logprobs) {
    generated.scores = score(task_->top_logprobs > 0 ? fetch_logits() : std::span<const float>(), summary.log_sum_exp);
  }
  return generated;
}

TokenGenerated Generation::append(const AnswerToken& token) {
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
  TokenGenerated generated = emit(is_end(token.token) ? end(FinishReason::Stop) : continue_text(token.token));
  generated.token = token;
  return generated;
}

std::string Generation::continue_text(TokenId token) {
  std::string text = text_ ? text_->push(token) : std::string();
  if (text_ && text_->stopped()) {
    text += end(FinishReason::Stop);
  } else if (length_ >= task_->max_length) {
    text += end(FinishReason::Length);
  }
  return text;
}

TokenScores Generation::score(std::span<const float> logits, double log_sum_exp) const {
  const auto scored = [&](TokenId token, double logprob) {
    return ScoredToken{token, tokenizer_ != nullptr ? tokenizer_->bytes_of(token) : std::string(), logprob};
  };
  TokenScores scores{scored(last_token(), result_.logprobs.back())};
  if (task_->top_logprobs == 0) return scores;
  for (const TokenId token : likeliest_tokens(logits, task_->top_logprobs.value_or(0))) {
    scores.likeliest.push_back(scored(token, logits[token] - log_sum_exp));
  }
  return scores;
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
