#include "engine/inference/runtime/kv_cache/page_pool.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace lockstep {

PagePool::PagePool(int pages) : pages_(pages), blank_(pages) { std::iota(blank_.rbegin(), blank_.rend(), 0); }

int32_t PagePool::take() {
  if (blank_.empty()) {
    const int32_t oldest = idle_.front();
    hold(oldest);
    if (const auto entry = std::exchange(pages_[oldest].entry, std::nullopt)) index_.erase(*entry);
    return oldest;
  }
  const int32_t page = blank_.back();
  blank_.pop_back();
  pages_[page].holders = 1;
  return page;
}

std::optional<PagePool::Match> PagePool::find(Prefix before, const Tokens& tokens) const {
  const auto entry = index_.find({before, tokens});
  return entry != index_.end() ? std::optional(entry->second) : std::nullopt;
}

std::optional<int32_t> PagePool::find_for(Prefix prefix) const {
  const std::optional<Match> match = find(prefix, {});
  return match ? std::optional(match->page) : std::nullopt;
}

int PagePool::grow(std::vector<int32_t>& pages, int length, int spare_pages) {
  while (std::ssize(pages) < pages_for(length) && available() > spare_pages) pages.push_back(take());
  return std::min(length, static_cast<int>(pages.size()) * kPageTokens);
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ == 0) idle_.erase(pages_[page].idle_place);
}

void PagePool::release(int32_t page) {
  Page& state = pages_[page];
  if (--state.holders > 0) return;
  if (state.entry) {
    state.idle_place = idle_.insert(idle_.end(), page);
  } else {
    blank_.push_back(page);
  }
}

PagePool::Prefix PagePool::describe(int32_t page, Prefix before, const Tokens& tokens) {
  // If another sequence got there first, its page stays the one to find.
  const auto [entry, is_new] = index_.try_emplace({before, tokens}, Match{page, {before.salt, ++last_serial_}});
  if (is_new) pages_[page].entry = entry;
  return entry->second.prefix;
}

}  // namespace lockstep
