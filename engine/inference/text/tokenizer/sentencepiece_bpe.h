#pragma once

#include <cstdint>
#include <string>

#include "engine/inference/text/tokenizer/flat_table.h"
#include "engine/inference/text/tokenizer/model.h"
#include "engine/inference/text/tokenizer/sentencepiece.h"

namespace lockstep::tokens {

/// SentencePiece's BPE has no list of merges. It joins the two neighbours whose union is the piece with the highest
/// score, and among equal scores the leftmost two.
class SentencePieceBpe final : public Model {
 public:
  explicit SentencePieceBpe(const SentencePieceModel& model);

  std::optional<TokenId> find(std::string_view piece) const override;
  void encode(std::string_view word, const TokenSet& avoided, std::vector<TokenId>& tokens) const override;

 private:
  struct Entry {
    int32_t rank;  ///< The same for equal scores.
    TokenId id;
    SentencePieceModel::Role role;
  };

  class Speller;

  FlatTable<std::string, Entry, std::string_view> entries_;
  std::optional<TokenId> unknown_;
  bool byte_fallback_;
};

}  // namespace lockstep::tokens
