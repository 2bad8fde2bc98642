#include "engine/inference/runtime/kv_cache/kv_cache_manager.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

PagePool::Tokens tokens_of_page(const SequenceInput& input, int page) {
  PagePool::Tokens tokens{};
  input.copy_tokens(page * kPageTokens, tokens);
  return tokens;
}

PagePool::Prefix last_prefix(std::span<const PagePool::Prefix> prefixes, const SequenceInput& input) {
  return prefixes.empty() ? PagePool::Prefix{.salt = input.cache_salt} : prefixes.back();
}

/// Where later prompts are likely to part from this one: where it parts from an earlier one, and just before its end,
/// since a chat's next turn spells the opening of the answer differently.
std::vector<int> snapshot_lengths(int shared_length, int length) {
  constexpr int kAnswerOpeningTokens = 8;
  const int near_end = std::max(length - kAnswerOpeningTokens, 0) / kPageTokens * kPageTokens;
  return shared_length < near_end ? std::vector{shared_length, near_end} : std::vector{near_end};
}

}  // namespace

KvCacheManager::KvCacheManager(const CacheShape& shape) : pool_(shape.pages) {
  if (shape.window > 0) window_.emplace(shape.window, shape.window_pages);
  if (shape.states > 0) states_.emplace(shape.states);
}

/// The pages are not held yet.
KvCacheManager::Tables KvCacheManager::match_pages(const SequenceInput& input) const {
  Tables tables;
  for (int page = 0; page < input.first_scored.value_or(input.size() - 1) / kPageTokens; ++page) {
    const auto match = pool_.find(last_prefix(tables.prefixes, input), tokens_of_page(input, page));
    if (!match) break;
    tables.pages.push_back(match->page);
    tables.prefixes.push_back(match->prefix);
  }
  return tables;
}

/// The most of those pages after which every kind of layer can go on.
size_t KvCacheManager::resumable_pages(std::span<const PagePool::Prefix> prefixes) const {
  const std::vector<bool> has_window = window_ ? window_->can_resume(prefixes) : std::vector(prefixes.size(), true);
  size_t pages = prefixes.size();
  while (pages > 0 && (!has_window[pages - 1] || (states_ && !states_->can_resume(prefixes[pages - 1])))) --pages;
  return pages;
}

std::optional<int> KvCacheManager::admit(SequenceId id, const SequenceInput& input) {
  Tables tables = match_pages(input);
  const int shared_length = static_cast<int>(tables.pages.size()) * kPageTokens;
  tables.prefixes.resize(resumable_pages(tables.prefixes));
  tables.pages.resize(tables.prefixes.size());
  tables.placed = static_cast<int>(tables.pages.size()) * kPageTokens;
  const auto prefix = tables.placed > 0 ? std::optional(tables.prefixes.back()) : std::nullopt;

  const int64_t shared = std::ranges::count_if(tables.pages, [this](int32_t page) { return pool_.is_held(page); });
  // A spare page stays for each running sequence, or the newcomer would be pre-empted at once.
  const auto spare_pages = static_cast<int>(tables_.size());
  if (pages_for(input.size()) - shared + spare_pages > pool_.available()) return std::nullopt;
  if (window_ && !window_->has_room(tables.prefixes, input.size(), spare_pages)) return std::nullopt;
  if (states_ && !states_->has_room(prefix)) return std::nullopt;

  for (const int32_t page : tables.pages) pool_.hold(page);
  pool_.grow(tables.pages, input.size(), /*spare_pages=*/0);
  if (window_) tables.window = window_->resume(tables.prefixes, input.size());
  if (states_) tables.states = states_->resume(prefix, snapshot_lengths(shared_length, input.size()));
  return tables_.emplace(id, std::move(tables)).first->second.placed;
}

int KvCacheManager::grow(Tables& tables, int length, int spare_pages) {
  length = pool_.grow(tables.pages, length, spare_pages);
  return window_ ? window_->grow(tables.window, length, spare_pages) : length;
}

int KvCacheManager::reserve(SequenceId id, int length) { return grow(tables_.at(id), length, /*spare_pages=*/0); }

int KvCacheManager::reserve_draft(SequenceId id, int length) {
  Tables& tables = tables_.at(id);
  length = grow(tables, length, /*spare_pages=*/static_cast<int>(tables_.size()) - 1);
  return states_ ? states_->reserve_draft(tables.states, tables.placed, length) : length;
}

void KvCacheManager::place(SequenceId id, SequenceChunk& chunk) {
  Tables& tables = tables_.at(id);
  tables.placed = chunk.first_position + static_cast<int>(chunk.tokens.size());
  const int pages = pages_for(tables.placed);
  chunk.pages.assign(tables.pages.begin(), tables.pages.begin() + pages);
  if (window_) chunk.window_pages.assign(tables.window.pages.begin(), tables.window.pages.begin() + pages);
  if (states_) states_->place(tables.states, chunk);
}

void KvCacheManager::commit(SequenceId id, const SequenceInput& input, int length) {
  Tables& tables = tables_.at(id);
  for (auto page = static_cast<int>(tables.prefixes.size()); page < length / kPageTokens; ++page) {
    tables.prefixes.push_back(
        pool_.describe(tables.pages[page], last_prefix(tables.prefixes, input), tokens_of_page(input, page)));
  }
  if (window_) window_->commit(tables.window, tables.prefixes, length);
  if (states_) states_->commit(tables.states, tables.prefixes, length);
}

void KvCacheManager::roll_back(SequenceId id, int length) {
  Tables& tables = tables_.at(id);
  shrink(tables, length);
  if (states_) states_->roll_back(tables.states);
}

void KvCacheManager::release(SequenceId id) {
  Tables& tables = tables_.at(id);
  shrink(tables, 0);
  if (states_) states_->release(tables.states);
  tables_.erase(id);
}

// The last page goes first, so that the cache loses the ends of prefixes before their beginnings.
void KvCacheManager::shrink(Tables& tables, int length) {
  for (; std::ssize(tables.pages) > pages_for(length); tables.pages.pop_back()) pool_.release(tables.pages.back());
  if (window_) window_->shrink(tables.window, length);
}

}  // namespace lockstep
