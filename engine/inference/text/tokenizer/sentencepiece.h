#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::tokens {

constexpr size_t kMaxSentencePieceBytes = 256;

/// What matters of a SentencePiece tokenizer.model.
struct SentencePieceModel {
  enum class Role : uint8_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

  struct Piece {
    std::string text;
    float score = 0;
    Role role = Role::Normal;
  };

  std::vector<Piece> pieces;  ///< By id.
  bool byte_fallback = false;
  bool adds_prefix_space = true;
  std::string unknown = "<unk>";
  std::string begin = "<s>";
  std::string end = "</s>";
};

/// A model that is damaged, is not BPE or rewrites its text is bad input.
SentencePieceModel parse_sentencepiece(std::string_view bytes);

}  // namespace lockstep::tokens
