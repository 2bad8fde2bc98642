#include "engine/text/tokens/bpe.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <queue>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/text/tokens/byte_spelling.h"
#include "engine/text/utf8.h"

namespace lockstep::tokens {
namespace {

constexpr TokenId kMergedAway = -1;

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

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const { return merges_.find(pair_key(left, right)); }

bool Bpe::spell_bytes(std::string_view character, std::vector<TokenId>& symbols) const {
  const size_t before = symbols.size();
  for (const char byte : character) {
    const auto id = find(to_byte_token(byte));
    if (!id) {
      symbols.resize(before);
      return false;
    }
    symbols.push_back(*id);
  }
  return true;
}

std::vector<TokenId> Bpe::spell(std::string_view word) const {
  std::vector<TokenId> symbols;
  bool after_unknown = false;
  utf8::for_each(word, [&](char32_t, std::string_view character) {
    const auto id = find(character);
    if (id) symbols.push_back(*id);
    const bool known = id || (options.byte_fallback && spell_bytes(character, symbols));
    if (!known && options.unknown && !(after_unknown && options.fuse_unknown)) symbols.push_back(*options.unknown);
    after_unknown = !known;
  });
  return symbols;
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& tokens) const {
  if (const auto whole = options.ignore_merges ? find(word) : std::nullopt) {
    tokens.push_back(*whole);
    return;
  }

  // The symbols form a linked list, in which a merge replaces the left one and unlinks the right.
  std::vector<TokenId> symbols = spell(word);
  const auto count = static_cast<int32_t>(symbols.size());
  std::vector<int32_t> previous(count);
  std::vector<int32_t> next(count);
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);
  const auto merge_at = [&](int32_t left) {
    return left >= 0 && next[left] < count ? find_merge(symbols[left], symbols[next[left]]) : nullptr;
  };

  using Candidate = std::pair<int32_t, int32_t>;  // The lowest rank goes first, and then the leftmost position.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int32_t left = 0; left < count; ++left) consider(left);

  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the two has changed since.
    symbols[left] = merge->result;
    symbols[next[left]] = kMergedAway;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    consider(previous[left]);
    consider(left);
  }
  std::ranges::remove_copy(symbols, std::back_inserter(tokens), kMergedAway);
}

}  // namespace lockstep::tokens
