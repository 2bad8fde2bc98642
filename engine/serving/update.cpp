#include "engine/serving/update.h"

#include <span>
#include <utility>

namespace lockstep {

Scores SpellingTable::compact(const TokenScores& scores) {
  Scores compacted;
  compacted.reserve(1 + scores.top_k.size());
  const auto add = [&](const ScoredToken& token) {
    const auto [entry, is_new] = spellings_.try_emplace(token.token);
    if (is_new) entry->second = {token.token, token.bytes};
    compacted.push_back({&entry->second, token.logprob});
  };
  add(scores.chosen);
  for (const ScoredToken& token : scores.top_k) add(token);
  return compacted;
}

AnswerParts Update::take_parts() {
  if (!text.empty()) parts.push_back({AnswerPart::Kind::Content, std::exchange(text, {})});
  return std::exchange(parts, {});
}

size_t Update::bytes() const {
  const size_t end_bytes = end ? sizeof(Answer) + std::span(end->tokens).size_bytes() : 0;
  size_t part_bytes = std::span(parts).size_bytes();
  for (const AnswerPart& part : parts) part_bytes += part.text.size() + part.tool.size();
  return sizeof(Update) + text.size() + part_bytes + std::span(scores).size_bytes() + end_bytes;
}

Update last_update(int choice, const SequenceFinished& sequence,
                   std::shared_ptr<const std::vector<TokenId>> prompt_tokens, bool was_streamed) {
  Answer answer{.prompt_tokens = std::move(prompt_tokens),
                .tokens = sequence.tokens,
                .logits_digest = sequence.logits_digest,
                .seed = sequence.seed,
                .cached_tokens = sequence.cached_tokens,
                .reason = sequence.reason,
                .reasoning_tokens = sequence.reasoning_tokens,
                .stop_string = sequence.stop_string};
  Update update{.choice = choice, .end = std::make_unique<Answer>(std::move(answer))};
  if (!was_streamed) update.set_text(sequence);
  return update;
}

}  // namespace lockstep
