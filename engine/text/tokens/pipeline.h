#pragma once

#include <vector>

#include "engine/base/json.h"
#include "engine/text/tokens/added_tokens.h"
#include "engine/text/tokens/bpe.h"
#include "engine/text/tokens/decoder.h"
#include "engine/text/tokens/normalizer.h"
#include "engine/text/tokens/pre_tokenizer.h"

namespace lockstep::tokens {

/// The stages of a tokenizer, in the order in which a text passes them.
struct Pipeline {
  AddedTokens raw_tokens;
  std::vector<Rewrite> normalizer;
  AddedTokens normalized_tokens;
  std::vector<Splitter> pre_tokenizer;
  Bpe model;
  std::vector<TokenId> prefix;  ///< Special tokens around a plain prompt.
  std::vector<TokenId> suffix;
  Decoding decoding;
};

/// From the content of a tokenizer.json. A part that is not supported is bad input, by its name, and a malformed one
/// throws a JSON exception.
Pipeline build_pipeline(const Json& file);

}  // namespace lockstep::tokens
