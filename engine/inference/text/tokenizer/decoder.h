#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/backend/batch.h"
#include "engine/inference/text/tokenizer/normalizer.h"

namespace lockstep::tokens {

enum class ByteSpelling : uint8_t { None, ByteLevel, ByteTokens };

/// How tokens become text, in the order of the members.
struct Decoding {
  struct Piece {
    std::string text;  ///< Empty for an id that the tokenizer does not use.
    bool special = false;
  };

  std::vector<Piece> pieces;  ///< By id.
  std::string dropped_from_first_piece;
  std::vector<Rewrite> rewrites;  ///< Of each piece.
  ByteSpelling spelling = ByteSpelling::None;
  std::string separator;
  std::string stripped;  ///< A character that is taken off the start of the text, up to `stripped_count` times.
  int stripped_count = 0;
};

/// Turns tokens into valid UTF-8, one at a time.
class Decoder {
 public:
  /// `continues_text` says that other tokens came before, so the rules for the start of a text do not apply.
  Decoder(const Decoding& decoding, bool keeps_special, bool continues_text);

  /// The characters that the token completes.
  std::string push(TokenId token);

  /// What stands for an unfinished last character.
  std::string finish();

  std::string bytes_of(std::string_view piece) const;

 private:
  std::string take_characters(bool at_end);

  const Decoding& decoding_;
  bool keeps_special_;
  bool at_start_;
  int left_to_strip_;
  std::string bytes_;
};

}  // namespace lockstep::tokens
