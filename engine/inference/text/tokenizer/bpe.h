#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/text/tokenizer/flat_table.h"
#include "engine/inference/text/tokenizer/model.h"

namespace lockstep::tokens {

constexpr size_t kMaxMerges = size_t{1} << 21;

/// Byte-pair encoding: a vocabulary, and ranked merges of two neighbouring tokens into one.
class Bpe final : public Model {
 public:
  struct Options {
    std::optional<TokenId> unknown;  ///< Without it, a character that has no token is dropped.
    bool fuse_unknown = false;
    bool byte_fallback = false;
    bool ignore_merges = false;  ///< A word that the vocabulary holds is taken whole.
  };

  Options options;

  /// No more than these may be added.
  Bpe(size_t pieces, size_t merges) : ids_(pieces), merges_(merges) {}

  void add_piece(const std::string& piece, TokenId id);

  /// Each merge ranks below those added before it. One whose parts or result have no token is bad input.
  void add_merge(std::string_view left, std::string_view right);

  std::optional<TokenId> find(std::string_view piece) const override;
  void encode(std::string_view word, const TokenSet& avoided, std::vector<TokenId>& tokens) const override;

 private:
  struct Merge {
    int32_t rank;
    TokenId result;
  };

  std::vector<TokenId> spell(std::string_view word, const TokenSet& avoided) const;

  FlatTable<std::string, TokenId, std::string_view> ids_;
  FlatTable<uint64_t, Merge> merges_;  ///< By the two ids.
  int32_t next_rank_ = 0;
};

}  // namespace lockstep::tokens
