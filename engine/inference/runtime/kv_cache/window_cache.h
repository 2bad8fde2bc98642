#pragma once

#include <span>
#include <vector>

#include "engine/inference/runtime/kv_cache/page_pool.h"

namespace lockstep {

/// The pages of the layers that attend through a sliding window. A sequence holds only those that it may still read.
/// The others stay to be matched until their room is needed, each known by the prefix that it ends.
///
/// `prefixes[i]` always stands for a sequence's first i + 1 pages.
class WindowCache {
 public:
  struct Table {
    std::vector<int32_t> pages;
    int first_held = 0;
    int committed = 0;
  };

  WindowCache(int window, int pages) : window_(window), pool_(pages) {}

  /// For each of `prefixes`, whether all that a sequence needs to go on from there is cached.
  std::vector<bool> can_resume(std::span<const PagePool::Prefix> prefixes) const;

  /// Whether a sequence that goes on from the last of them could reach `length`, and leave so many pages.
  bool has_room(std::span<const PagePool::Prefix> prefixes, int length, int spare_pages) const;

  /// Holds the cached pages, and takes those for the next window's worth of `length`.
  Table resume(std::span<const PagePool::Prefix> prefixes, int length);

  /// Takes pages for `length` tokens while more than `spare_pages` are left, and returns the length that has room.
  int grow(Table& table, int length, int spare_pages) { return pool_.grow(table.pages, length, spare_pages); }

  /// Makes the pages of `prefixes` known, and gives up those that a token at `length` no longer reads.
  void commit(Table& table, std::span<const PagePool::Prefix> prefixes, int length);

  void shrink(Table& table, int length);

 private:
  int first_needed(size_t pages) const { return first_window_page(static_cast<int>(pages) * kPageTokens, window_); }
  int first_pages(size_t matched_pages, int length) const;

  int window_;
  PagePool pool_;
};

}  // namespace lockstep
