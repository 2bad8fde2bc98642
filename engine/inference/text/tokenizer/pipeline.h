#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/inference/text/tokenizer.h"
#include "engine/inference/text/tokenizer/added_tokens.h"
#include "engine/inference/text/tokenizer/decoder.h"
#include "engine/inference/text/tokenizer/model.h"
#include "engine/inference/text/tokenizer/normalizer.h"
#include "engine/inference/text/tokenizer/pre_tokenizer.h"

namespace lockstep::tokens {

/// The stages of a tokenizer, in the order in which a text passes them.
struct Pipeline {
  AddedTokens raw_tokens;
  /// Which stretches between those get a space in front, whatever they start with, as in SentencePiece.
  PrependScheme dummy_prefix = PrependScheme::Never;
  std::vector<Rewrite> normalizer;
  AddedTokens normalized_tokens;
  std::vector<Splitter> pre_tokenizer;
  std::unique_ptr<const Model> model;
  std::vector<TokenId> prefix;  ///< Special tokens around a plain prompt.
  std::vector<TokenId> suffix;
  Decoding decoding;

  std::vector<Tokenizer::AddedToken> added_tokens;  ///< The raw and the normalized ones.
  std::map<std::string, std::string> named_tokens;
  std::optional<TokenId> eos_token;
};

/// From the content of a tokenizer.json, but for its added tokens. A part that is not supported is bad input, by its
/// name, and a malformed one throws a JSON exception.
Pipeline build_pipeline(const Json& file);

/// `entries` are as a tokenizer.json lists its added tokens.
void add_tokens(const Json& entries, Pipeline& pipeline);

}  // namespace lockstep::tokens
