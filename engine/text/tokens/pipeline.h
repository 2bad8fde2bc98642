#pragma once

#include <filesystem>
#include <vector>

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

/// Reads a tokenizer.json. A part that is damaged or not supported is bad input, by its name.
Pipeline read_tokenizer_file(const std::filesystem::path& path);

}  // namespace lockstep::tokens
