#include "engine/inference/text/tokenizer/decoder.h"

#include <utility>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/tokenizer/byte_spelling.h"

namespace lockstep::tokens {

Decoder::Decoder(const Decoding& decoding, bool keeps_special, bool continues_text)
    : decoding_(decoding),
      keeps_special_(keeps_special),
      at_start_(!continues_text),
      left_to_strip_(continues_text ? 0 : decoding.stripped_count) {}

std::string Decoder::push(TokenId token) {
  if (token < 0 || std::cmp_greater_equal(token, decoding_.pieces.size())) return {};
  const auto& [piece, special] = decoding_.pieces[token];
  if (piece.empty() || (special && !keeps_special_)) return {};
  if (std::exchange(at_start_, false)) {
    bytes_ += bytes_of(Pattern::literal(decoding_.dropped_from_first_piece).replace(piece, ""));
  } else {
    bytes_ += decoding_.separator + bytes_of(piece);
  }
  return take_characters(false);
}

std::string Decoder::finish() { return take_characters(true); }

std::string Decoder::bytes_of(std::string_view piece) const {
  std::string text = rewrite(piece, decoding_.rewrites);
  if (decoding_.spelling == ByteSpelling::ByteLevel) return from_byte_level(text).value_or(text);
  if (decoding_.spelling == ByteSpelling::ByteTokens) {
    if (const auto byte = from_byte_token(text)) return {*byte};
  }
  return text;
}

std::string Decoder::take_characters(bool at_end) {
  std::string text;
  std::string_view rest = bytes_;
  while (!rest.empty()) {
    const utf8::Character next = utf8::first(rest);
    if (next.form == utf8::Form::Unfinished && !at_end) break;
    const bool valid = next.form == utf8::Form::Valid;
    const std::string_view character = valid ? rest.substr(0, next.bytes) : utf8::kReplacement;
    if (left_to_strip_ > 0 && character == decoding_.stripped) {
      --left_to_strip_;
    } else {
      left_to_strip_ = 0;
      text += character;
    }
    // Each stray byte token gets a replacement character of its own.
    rest.remove_prefix(valid || decoding_.spelling != ByteSpelling::ByteTokens ? next.bytes : 1);
  }
  bytes_.erase(0, bytes_.size() - rest.size());
  return text;
}

}  // namespace lockstep::tokens
