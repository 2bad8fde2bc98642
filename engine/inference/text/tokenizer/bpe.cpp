#include "engine/inference/text/tokenizer/bpe.h"

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep::tokens {
namespace {

uint64_t pair_key(TokenId left, TokenId right) {
  return (uint64_t{static_cast<uint32_t>(left)} << 32) | static_cast<uint32_t>(right);
}

}  // namespace

void Bpe::add_piece(const std::string& piece, TokenId id) { ids_.set(piece, id); }

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const auto id_of = [&](std::string_view piece) {
    if (const auto id = find(piece)) return *id;
    throw bad_input(R"(the merge of "{}" and "{}" needs "{}", which is not in the vocabulary)", excerpt(left),
                    excerpt(right), excerpt(piece));
  };
  const uint64_t pair = pair_key(id_of(left), id_of(right));
  merges_.set(pair, {next_rank_++, id_of(std::string(left).append(right))});
}

std::optional<TokenId> Bpe::find(std::string_view piece) const {
  const TokenId* id = ids_.find(piece);
  return id != nullptr ? std::optional(*id) : std::nullopt;
}

std::vector<TokenId> Bpe::spell(std::string_view word, const TokenSet& avoided) const {
  std::vector<TokenId> symbols;
  bool after_unknown = false;
  utf8::for_each(word, [&](char32_t, std::string_view character) {
    const auto id = find(character);
    const bool in_bytes = (!id || avoided.contains(*id)) && options.byte_fallback && spell_bytes(character, symbols);
    if (id && !in_bytes) symbols.push_back(*id);
    const bool known = id || in_bytes;
    if (!known && options.unknown && !(after_unknown && options.fuse_unknown)) symbols.push_back(*options.unknown);
    after_unknown = !known;
  });
  return symbols;
}

void Bpe::encode(std::string_view word, const TokenSet& avoided, std::vector<TokenId>& tokens) const {
  if (const auto whole = options.ignore_merges ? find(word) : std::nullopt; whole && !avoided.contains(*whole)) {
    tokens.push_back(*whole);
    return;
  }
  std::vector<TokenId> symbols = spell(word, avoided);
  const auto count = static_cast<int32_t>(symbols.size());
  const auto find_merge = [&](int32_t left, int32_t right, int32_t /*end*/) {
    const Merge* merge = merges_.find(pair_key(symbols[left], symbols[right]));
    return merge != nullptr && !avoided.contains(merge->result) ? merge : nullptr;
  };
  const std::vector<int32_t> next =
      merge_neighbours(count, find_merge, [&](int32_t left, const Merge& merge) { symbols[left] = merge.result; });
  for (int32_t first = 0; first < count; first = next[first]) tokens.push_back(symbols[first]);
}

}  // namespace lockstep::tokens
