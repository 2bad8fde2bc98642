#include "engine/serving/openai/score_json.h"

#include <algorithm>
#include <span>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/base/unicode/utf8.h"

namespace lockstep {
namespace {

std::span<const Score> most_likely(const Scores& scores, int count = kMaxTopLogprobs) {
  return std::span(scores).subspan(1, std::min<size_t>(count, scores.size() - 1));
}

Json chat_token_json(const Score& score) {
  return {{"token", spelling_of(*score.token)},
          {"logprob", score.logprob},
          {"bytes", std::vector<uint8_t>(score.token->bytes.begin(), score.token->bytes.end())}};
}

}  // namespace

std::string spelling_of(const TokenSpelling& token) {
  if (token.bytes.empty()) return fmt::format("token_id:{}", token.id);
  if (!utf8::find_invalid(token.bytes)) return token.bytes;
  std::string text = "bytes:";
  for (const char byte : token.bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

Json chat_scores_json(const Scores& scores) {
  Json json = chat_token_json(scores.front());
  Json& top_k = json["top_logprobs"] = Json::array();
  for (const Score& score : most_likely(scores)) top_k.push_back(chat_token_json(score));
  return json;
}

Json completion_scores_json(const Scores& scores, int count) {
  Json json = Json::object();
  for (const Score& score : most_likely(scores, count)) json.emplace(spelling_of(*score.token), score.logprob);
  json.emplace(spelling_of(*scores.front().token), scores.front().logprob);
  return json;
}

Json prompt_scores_json(const Scores& scores, int count) {
  Json json = Json::object();
  const auto add = [&](const Score& score, const Json& rank) {
    json.emplace(std::to_string(score.token->id),
                 Json{{"logprob", score.logprob}, {"rank", rank}, {"decoded_token", spelling_of(*score.token)}});
  };
  for (int rank = 1; const Score& score : most_likely(scores, count)) add(score, rank++);
  add(scores.front(), nullptr);
  return json;
}

}  // namespace lockstep
