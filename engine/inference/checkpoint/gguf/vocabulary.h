#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/base/json.h"
#include "engine/inference/checkpoint/gguf/metadata.h"

namespace lockstep::gguf {

inline constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";

/// Numbered as in the file, and as in SentencePiece.
enum class TokenType : uint8_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

struct Token {
  std::string_view text;  ///< It lasts as long as the metadata.
  TokenType type = TokenType::Normal;
  float score = 0;
};

bool has_vocabulary(const Metadata& metadata);

/// By id. Empty without a vocabulary.
std::vector<Token> read_tokens(const Metadata& metadata);

/// The ids that end an answer. A file names few, so the control tokens that end turns in the known families count too.
std::vector<int> eos_tokens(const Metadata& metadata);

/// The tokenizer_config.json that the metadata stands for: named tokens, what surrounds a prompt, and the chat
/// template.
Json translate_tokenizer_config(const Metadata& metadata);

}  // namespace lockstep::gguf
