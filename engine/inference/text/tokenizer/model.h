#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <queue>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/inference/text/token_set.h"

namespace lockstep::tokens {

constexpr size_t kMaxTokens = size_t{1} << 22;

/// A vocabulary, and a way to cut a word into its tokens.
class Model {
 public:
  virtual ~Model() = default;

  virtual std::optional<TokenId> find(std::string_view piece) const = 0;

  /// Appends the tokens of a word of valid UTF-8, in time n log n. It takes one of `avoided` only for a single
  /// character that has no other spelling.
  virtual void encode(std::string_view word, const TokenSet& avoided, std::vector<TokenId>& tokens) const = 0;

 protected:
  /// Appends a token such as <0x0A> for each byte, or returns false if one is missing.
  bool spell_bytes(std::string_view character, std::vector<TokenId>& tokens) const;
};

/// The loop of byte-pair encoding: merges neighbours among `count` symbols, the lowest rank first and then the
/// leftmost. `find_merge(left, right, end)` gives a pointer to something with a `rank`, or null, for the two that now
/// span the symbols [left, right) and [right, end). `on_merge(left, merge)` hears of each merge that is made. Returns,
/// for the first symbol of each span, the first of the next.
template <typename Finder, typename Listener>
std::vector<int32_t> merge_neighbours(int32_t count, const Finder& find_merge, const Listener& on_merge) {
  std::vector<int32_t> previous(count);
  std::vector<int32_t> next(count);
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);
  const auto merge_at = [&](int32_t left) {
    return left >= 0 && next[left] < count ? find_merge(left, next[left], next[next[left]]) : nullptr;
  };

  using Candidate = std::pair<int32_t, int32_t>;  // Rank and position.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int32_t left) {
    if (const auto* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int32_t left = 0; left < count; ++left) consider(left);

  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const auto* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the two has changed since.
    on_merge(left, *merge);
    const int32_t right = next[left];
    next[left] = std::exchange(next[right], count);
    if (next[left] < count) previous[next[left]] = left;
    consider(previous[left]);
    consider(left);
  }
  return next;
}

}  // namespace lockstep::tokens
