#pragma once

#include <optional>
#include <string>
#include <string_view>

/// The two ways in which a vocabulary spells raw bytes.
namespace lockstep::tokens {

/// Byte-level: each byte is one printable character, such as `Ġ` for a space.
std::string to_byte_level(std::string_view bytes);

/// Nothing if a character stands for no byte.
std::optional<std::string> from_byte_level(std::string_view piece);

/// Byte fallback: a token such as `<0x0A>`.
std::string to_byte_token(char byte);
std::optional<char> from_byte_token(std::string_view piece);

}  // namespace lockstep::tokens
