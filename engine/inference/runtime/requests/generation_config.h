#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/inference/backend/sampler.h"

namespace lockstep {

/// A model's rules on which tokens may come, named as in transformers. They hold for every request.
struct TokenRules {
  int vocabulary = 0;                           ///< The rows of logits from here on are padding, and never chosen.
  std::vector<std::vector<TokenId>> bad_words;  ///< Of two tokens or more. The last may not follow the others.
  std::vector<TokenId> begin_suppressed;        ///< As an answer's first token.
  int no_repeat_ngram_size = 0;
  std::optional<TokenId> forced_bos;  ///< After a prompt of one token.
  std::vector<TokenId> forced_eos;    ///< As the last token that the length allows.
};

/// What a model's generation_config.json says or, as in transformers, its config.json if it has none.
struct GenerationConfig {
  Sampling sampling;
  std::optional<int> max_new_tokens;
  std::optional<int> max_length;
  std::optional<int> min_new_tokens;
  std::optional<int> min_length;
  std::vector<TokenId> eos_tokens;  ///< From both files.
  std::vector<std::string> stop;
  std::vector<TokenId> suppressed;  ///< Never chosen.
  TokenRules rules;
  std::vector<std::string> notes;  ///< For the user: settings that would change an answer, and are not applied.
};

/// Tokens from `vocabulary` on are left out. A value that transformers would refuse is bad input.
GenerationConfig read_generation_config(const std::filesystem::path& model_folder, int vocabulary);

}  // namespace lockstep
