#include "engine/inference/runtime/kv_cache/kv_cache_manager.h"

#include <algorithm>
#include <utility>

#include "engine/base/range.h"

namespace lockstep {
namespace {

int pages_for(int tokens) { return ceil_div(tokens, kPageTokens); }

PagePool::Tokens tokens_of_page(const SequenceInput& input, int page) {
  PagePool::Tokens tokens{};
  input.copy_tokens(page * kPageTokens, tokens);
  return tokens;
}

}  // namespace

/// The table's pages are not held yet.
KvCacheManager::PageTable KvCacheManager::match_prefix(const SequenceInput& input) const {
  PageTable table{.prefix = {.salt = input.cache_salt}};
  for (; table.committed_pages < (input.size() - 1) / kPageTokens; ++table.committed_pages) {
    const std::optional<PagePool::Match> match = pool_.find(table.prefix, tokens_of_page(input, table.committed_pages));
    if (!match) break;
    table.pages.push_back(match->page);
    table.prefix = match->prefix;
  }
  return table;
}

std::optional<int> KvCacheManager::admit(SequenceId id, const SequenceInput& input) {
  PageTable table = match_prefix(input);
  const int64_t shared = std::ranges::count_if(table.pages, [this](int32_t page) { return pool_.is_held(page); });
  // A spare page stays for each running sequence, or the newcomer would be pre-empted at once.
  if (pages_for(input.size()) - shared + std::ssize(tables_) > pool_.available()) return std::nullopt;

  for (const int32_t page : table.pages) pool_.hold(page);
  grow(table, input.size(), /*spare_pages=*/0);
  return tables_.emplace(id, std::move(table)).first->second.committed_pages * kPageTokens;
}

/// Takes pages for `length` tokens while more than `spare_pages` are left, and returns the length that has room.
int KvCacheManager::grow(PageTable& table, int length, int spare_pages) {
  while (std::ssize(table.pages) < pages_for(length) && pool_.available() > spare_pages) {
    table.pages.push_back(pool_.take());
  }
  return std::min(length, static_cast<int>(table.pages.size()) * kPageTokens);
}

int KvCacheManager::reserve(SequenceId id, int length) { return grow(tables_.at(id), length, /*spare_pages=*/0); }

int KvCacheManager::reserve_draft(SequenceId id, int length) {
  return grow(tables_.at(id), length, /*spare_pages=*/static_cast<int>(tables_.size()) - 1);
}

void KvCacheManager::place(SequenceId id, SequenceChunk& chunk) const {
  const auto first = tables_.at(id).pages.begin();
  chunk.pages.assign(first, first + pages_for(chunk.first_position + static_cast<int>(chunk.tokens.size())));
}

void KvCacheManager::commit(SequenceId id, const SequenceInput& input, int length) {
  PageTable& table = tables_.at(id);
  for (int& page = table.committed_pages; page < length / kPageTokens; ++page) {
    table.prefix = pool_.describe(table.pages[page], table.prefix, tokens_of_page(input, page));
  }
}

void KvCacheManager::roll_back(SequenceId id, int length) { shrink(tables_.at(id), length); }

void KvCacheManager::release(SequenceId id) {
  shrink(tables_.at(id), 0);
  tables_.erase(id);
}

// The last page goes first, so that the cache loses the ends of prefixes before their beginnings.
void KvCacheManager::shrink(PageTable& table, int length) {
  for (; std::ssize(table.pages) > pages_for(length); table.pages.pop_back()) pool_.release(table.pages.back());
}

}  // namespace lockstep
