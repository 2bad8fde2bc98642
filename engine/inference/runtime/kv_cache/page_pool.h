#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/range.h"
#include "engine/inference/backend/batch.h"

namespace lockstep {

constexpr int pages_for(int tokens) { return ceil_div(tokens, kPageTokens); }

/// The pages of the KV cache: who holds them, and which tokens the full ones stand for.
///
/// A full page is known by its tokens and by the pages before it, compared exactly and not by hash. Sequences that
/// start alike share such pages. One that nobody holds keeps its content until its room is needed, oldest first.
class PagePool {
 public:
  using Tokens = std::array<TokenId, kPageTokens>;

  /// Stands for all tokens up to the end of some page, under one salt. Never used for other tokens later.
  struct Prefix {
    uint64_t salt = 0;
    int64_t serial = 0;  ///< 0 for the empty prefix.

    auto operator<=>(const Prefix&) const = default;
  };

  struct Match {
    int32_t page;
    Prefix prefix;
  };

  explicit PagePool(int pages);

  /// Pages that nobody holds.
  int available() const { return static_cast<int>(blank_.size() + idle_.size()); }
  int held() const { return static_cast<int>(pages_.size()) - available(); }
  bool is_held(int32_t page) const { return pages_[page].holders > 0; }

  /// Holds a page to write to. One must be available.
  int32_t take();

  /// Adds pages for `length` tokens while more than `spare_pages` are left, and returns the length that has room.
  int grow(std::vector<int32_t>& pages, int length, int spare_pages);

  /// The page that continues `before` with these tokens, if there is one.
  std::optional<Match> find(Prefix before, const Tokens& tokens) const;
  void hold(int32_t page);
  void release(int32_t page);

  /// Says what a held page now stands for, and returns the prefix that it ends.
  Prefix describe(int32_t page, Prefix before, const Tokens& tokens);

  /// In place of describe() and find(), for a pool whose entries go with the prefixes of another.
  void keep_for(Prefix prefix, int32_t page) { describe(page, prefix, {}); }
  std::optional<int32_t> find_for(Prefix prefix) const;

 private:
  using Index = std::map<std::pair<Prefix, Tokens>, Match>;

  struct Page {
    int holders = 0;
    std::optional<Index::iterator> entry;
    std::list<int32_t>::iterator idle_place;  ///< While it has an entry and no holders.
  };

  std::vector<Page> pages_;
  std::vector<int32_t> blank_;
  std::list<int32_t> idle_;
  Index index_;
  int64_t last_serial_ = 0;
};

}  // namespace lockstep
