#include "engine/inference/runtime/requests/logit_processor.h"

#include <algorithm>
#include <limits>

namespace lockstep {
namespace {

/// Returns false if the sorted list has the token already.
bool insert_sorted(std::vector<TokenId>& tokens, TokenId token) {
  const auto place = std::ranges::lower_bound(tokens, token);
  if (place != tokens.end() && *place == token) return false;
  tokens.insert(place, token);
  return true;
}

bool ends_with(std::span<const TokenId> tokens, std::span<const TokenId> end) {
  return end.size() <= tokens.size() && std::ranges::equal(tokens.last(end.size()), end);
}

}  // namespace

void LogitProcessor::accept(TokenId token) {
  ++accepted_;
  const Sampling& sampling = task_.sampling;
  if (sampling.repetition_penalty != 1) insert_sorted(edits_.penalized, token);
  if (sampling.presence_penalty == 0 && sampling.frequency_penalty == 0) return;
  const double presence = insert_sorted(answered_, token) ? sampling.presence_penalty : 0;
  edits_.shift(token, -presence - sampling.frequency_penalty);
}

std::vector<TokenId> LogitProcessor::banned_after(std::span<const TokenId> tokens) const {
  const TokenRules& rules = *task_.rules;
  std::vector<TokenId> banned;
  if (tokens.size() == task_.prompt.size()) banned = rules.begin_suppressed;
  if (std::ssize(tokens) < task_.min_length) std::ranges::copy(task_.eos_tokens, std::back_inserter(banned));
  for (const std::span<const TokenId> word : rules.bad_words) {
    if (ends_with(tokens, word.first(word.size() - 1))) banned.push_back(word.back());
  }
  const size_t size = rules.no_repeat_ngram_size;
  for (size_t first = 0; size > 0 && first + size <= tokens.size(); ++first) {
    if (ends_with(tokens, tokens.subspan(first, size - 1))) banned.push_back(tokens[first + size - 1]);
  }
  return banned;
}

std::span<const TokenId> LogitProcessor::forced_at(int position) const {
  const TokenRules& rules = *task_.rules;
  if (position + 1 == task_.max_length && !rules.forced_eos.empty()) return rules.forced_eos;
  if (position == 1 && rules.forced_bos) return {&*rules.forced_bos, 1};
  return {};
}

std::optional<LogitEdits> LogitProcessor::edits_after(std::span<const TokenId> tokens, TokenId best,
                                                      std::span<const uint32_t> mask) const {
  if (const std::span<const TokenId> forced = forced_at(static_cast<int>(tokens.size())); !forced.empty()) {
    LogitEdits edits{.mask = mask};
    for (const TokenId token : forced) edits.shift(token, std::numeric_limits<float>::max());
    return edits;
  }
  const std::vector<TokenId> banned = banned_after(tokens);
  const bool best_stands = best < task_.rules->vocabulary && !edits_.is_shifted(best) &&
                           std::ranges::count(banned, best) == 0 && (mask.empty() || allows(mask, best));
  if (task_.sampling.is_plain_greedy() && best_stands) return std::nullopt;

  LogitProcessor ahead = *this;
  for (const TokenId token : tokens.subspan(task_.prompt.size() + accepted_)) ahead.accept(token);
  for (const TokenId token : banned) ahead.edits_.ban(token);
  ahead.edits_.mask = mask;
  return std::move(ahead.edits_);
}

}  // namespace lockstep
