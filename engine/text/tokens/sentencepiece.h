#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::tokens {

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

/// SentencePiece joins the two neighbours whose union scores highest. These are the ranked merges that do the same.
std::vector<std::pair<std::string_view, std::string_view>> rank_merges(const SentencePieceModel& model);

}  // namespace lockstep::tokens
