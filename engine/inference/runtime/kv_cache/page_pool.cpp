#include "engine/inference/runtime/kv_cache/page_pool.h"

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
