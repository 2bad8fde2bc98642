#include "engine/inference/checkpoint/gguf/vocabulary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>

namespace lockstep::gguf {
namespace {

constexpr auto kTurnEndings = std::to_array<std::string_view>({"</s>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                                               "<|eot_id|>", "<|eom_id|>", "<|end|>", "<EOT>", "<eos>",
                                                               "<end_of_turn>", "<turn|>", "<|return|>", "<|call|>"});

/// A number for each token, or none at all.
std::vector<double> read_for_each_token(const Metadata& metadata, std::string_view key) {
  const size_t tokens = metadata.count(kTokensKey);
  if (metadata.has(key) && metadata.count(key) != tokens) {
    throw metadata.damaged(key, fmt::format("has {} values for {} tokens", metadata.count(key), tokens));
  }
  return metadata.numbers(key);
}

/// `name` is "bos" or the like. Writers spell "none" as -1, which may have become unsigned.
std::optional<int> special_token(const Metadata& metadata, std::string_view name) {
  const std::string key = fmt::format("tokenizer.ggml.{}_token_id", name);
  if (const double id = metadata.number(key).value_or(-1); id == -1 || id == UINT32_MAX) return std::nullopt;
  const int id = metadata.integer(key).value();
  if (has_vocabulary(metadata) && std::cmp_greater_equal(id, metadata.count(kTokensKey))) {
    throw metadata.damaged(key, fmt::format("is {}, and there are {} tokens", id, metadata.count(kTokensKey)));
  }
  return id;
}

}  // namespace

bool has_vocabulary(const Metadata& metadata) { return metadata.count(kTokensKey) > 0; }

std::vector<Token> read_tokens(const Metadata& metadata) {
  constexpr std::string_view kTypesKey = "tokenizer.ggml.token_type";
  constexpr std::string_view kScoresKey = "tokenizer.ggml.scores";
  const std::vector<double> types = read_for_each_token(metadata, kTypesKey);
  const std::vector<double> scores = read_for_each_token(metadata, kScoresKey);
  std::vector<Token> tokens;
  for (const std::string_view text : metadata.texts(kTokensKey)) {
    const double type = types.empty() ? 1 : types[tokens.size()];
    const double score = scores.empty() ? 0 : scores[tokens.size()];
    if (!(type >= 1 && type <= static_cast<int>(TokenType::Byte))) {
      throw metadata.damaged(kTypesKey, fmt::format("gives token {} the unknown type {}", tokens.size(), type));
    }
    if (std::isnan(score)) throw metadata.damaged(kScoresKey, fmt::format("has no number for token {}", tokens.size()));
    tokens.push_back({text, static_cast<TokenType>(static_cast<int>(type)), static_cast<float>(score)});
  }
  return tokens;
}

std::vector<int> eos_tokens(const Metadata& metadata) {
  std::set<int> ids;
  for (const char* name : {"eos", "eot", "eom"}) {
    if (const std::optional<int> id = special_token(metadata, name)) ids.insert(*id);
  }
  const std::vector<Token> tokens = read_tokens(metadata);
  std::set<std::string_view> unseen(kTurnEndings.begin(), kTurnEndings.end());
  // gpt-oss ends each part of its turn so, and the turn itself otherwise.
  if (std::ranges::count(tokens, "<|return|>", &Token::text) > 0) unseen.erase("<|end|>");
  for (int id = 0; id < std::ssize(tokens); ++id) {
    if (tokens[id].text == "<|tool_response>") ids.insert(id);  // Gemma 4 stops here for a tool's result.
    if (tokens[id].type == TokenType::Control && unseen.erase(tokens[id].text) > 0) ids.insert(id);
  }
  return {ids.begin(), ids.end()};
}

Json translate_tokenizer_config(const Metadata& metadata) {
  Json config = Json::object();
  if (!has_vocabulary(metadata)) return config;
  if (const auto source = metadata.text("tokenizer.chat_template")) config["chat_template"] = *source;
  for (const auto& [stored, original] : {std::pair("tokenizer.ggml.add_bos_token", "add_bos_token"),
                                         {"tokenizer.ggml.add_eos_token", "add_eos_token"},
                                         {"tokenizer.ggml.add_space_prefix", "add_prefix_space"}}) {
    if (const auto flag = metadata.flag(stored)) config[original] = *flag;
  }
  const std::vector<Token> tokens = read_tokens(metadata);
  const bool knows_types = metadata.has("tokenizer.ggml.token_type");
  for (const auto& [stored, original] :
       {std::pair("bos", "bos_token"), {"eos", "eos_token"}, {"unknown", "unk_token"}, {"padding", "pad_token"}}) {
    const std::optional<int> id = special_token(metadata, stored);
    if (!id) continue;
    // A named token becomes special, and some files fill a place that they do not use with the id of a comma.
    const bool is_plain = knows_types && tokens[*id].type == TokenType::Normal;
    if (!is_plain || config.value(std::string("add_") + original, false)) config[original] = tokens[*id].text;
  }
  return config;
}

}  // namespace lockstep::gguf
