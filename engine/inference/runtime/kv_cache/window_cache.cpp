#include "engine/inference/runtime/kv_cache/window_cache.h"

#include <algorithm>

namespace lockstep {

std::vector<bool> WindowCache::can_resume(std::span<const PagePool::Prefix> prefixes) const {
  std::vector<bool> can;
  int first_cached = 0;  // Of the run of cached pages that reaches this one.
  for (const PagePool::Prefix& prefix : prefixes) {
    const size_t pages = can.size() + 1;
    if (!pool_.find_for(prefix)) first_cached = static_cast<int>(pages);
    can.push_back(first_cached <= first_needed(pages));
  }
  return can;
}

/// The size of a table when its sequence starts.
int WindowCache::first_pages(size_t matched_pages, int length) const {
  return std::min(pages_for(length), first_needed(matched_pages) + pages_of_window(window_));
}

bool WindowCache::has_room(std::span<const PagePool::Prefix> prefixes, int length, int spare_pages) const {
  const int first = first_needed(prefixes.size());
  const auto is_held = [this](PagePool::Prefix prefix) { return pool_.is_held(pool_.find_for(prefix).value()); };
  const int64_t shared = std::ranges::count_if(prefixes.subspan(first), is_held);
  return first_pages(prefixes.size(), length) - first - shared + spare_pages <= pool_.available();
}

WindowCache::Table WindowCache::resume(std::span<const PagePool::Prefix> prefixes, int length) {
  Table table{.first_held = first_needed(prefixes.size()), .committed = static_cast<int>(prefixes.size())};
  table.pages.resize(table.first_held);
  for (const PagePool::Prefix& prefix : prefixes.subspan(table.first_held)) {
    pool_.hold(table.pages.emplace_back(pool_.find_for(prefix).value()));
  }
  grow(table, first_pages(prefixes.size(), length) * kPageTokens, /*spare_pages=*/0);
  return table;
}

void WindowCache::commit(Table& table, std::span<const PagePool::Prefix> prefixes, int length) {
  for (int& page = table.committed; page < std::ssize(prefixes); ++page)
    pool_.keep_for(prefixes[page], table.pages[page]);
  for (; table.first_held < first_window_page(length, window_); ++table.first_held) {
    pool_.release(table.pages[table.first_held]);
  }
}

void WindowCache::shrink(Table& table, int length) {
  for (; std::ssize(table.pages) > std::max(pages_for(length), table.first_held); table.pages.pop_back()) {
    pool_.release(table.pages.back());
  }
}

}  // namespace lockstep
