#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.h"

namespace lockstep::jinja {

enum class TokenKind : uint8_t { Text, OutputStart, StatementStart, TagEnd, Word, Symbol, String, Number, End };

struct Token {
  TokenKind kind = TokenKind::End;
  std::string text;  ///< Of a string, its contents without escapes.
  int line = 1;
};

Error error_at(int line, std::string_view cause);

/// Drops comments, and white space as `trim_blocks`, `lstrip_blocks` and the tags' own signs say. The last token is
/// End.
std::vector<Token> tokenize(std::string_view source);

}  // namespace lockstep::jinja
