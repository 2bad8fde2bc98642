#include "engine/inference/text/tokenizer/byte_spelling.h"

#include <array>
#include <charconv>

#include <fmt/core.h>

#include "engine/base/unicode/utf8.h"

namespace lockstep::tokens {
namespace {

/// Printable Latin-1 characters stand for themselves, and the other 68 bytes take the codes from 256 on.
struct Alphabet {
  std::array<std::string, 256> spelling;
  std::array<std::optional<char>, 256 + 68> meaning;

  Alphabet() {
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const char32_t code = printable ? byte : spare++;
      spelling[byte] = utf8::encode(code);
      meaning[code] = static_cast<char>(byte);
    }
  }
};

const Alphabet& alphabet() {
  static const Alphabet kAlphabet;
  return kAlphabet;
}

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  const auto& spelling = alphabet().spelling;
  std::string piece;
  for (const char byte : bytes) piece += spelling[static_cast<unsigned char>(byte)];
  return piece;
}

std::optional<std::string> from_byte_level(std::string_view piece) {
  const auto& meaning = alphabet().meaning;
  std::string bytes;
  while (!piece.empty()) {
    const utf8::Character character = utf8::first(piece);
    const std::optional<char> byte = character.code < meaning.size() ? meaning[character.code] : std::nullopt;
    if (!byte) return std::nullopt;
    bytes += *byte;
    piece.remove_prefix(character.bytes);
  }
  return bytes;
}

std::string to_byte_token(char byte) { return fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)); }

std::optional<char> from_byte_token(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace lockstep::tokens
