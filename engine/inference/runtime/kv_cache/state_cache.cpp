#include "engine/inference/runtime/kv_cache/state_cache.h"

#include <algorithm>
#include <utility>

namespace lockstep {

bool StateCache::has_room(std::optional<PagePool::Prefix> prefix) const {
  const bool takes_snapshot = prefix && !pool_.is_held(pool_.find_for(*prefix).value());
  return pool_.available() >= (takes_snapshot ? 2 : 1);
}

StateCache::Table StateCache::resume(std::optional<PagePool::Prefix> prefix, std::vector<int> snapshot_lengths) {
  const std::optional<int32_t> matched = prefix ? pool_.find_for(*prefix) : std::nullopt;
  if (matched) pool_.hold(*matched);
  return {pool_.take(), matched.value_or(kZeroState), matched, std::move(snapshot_lengths)};
}

int StateCache::reserve_draft(Table& table, int placed, int length) {
  while (placed < length && pool_.available() > 0) table.drafts.push_back({++placed, pool_.take()});
  return std::min(placed, length);
}

void StateCache::place(Table& table, SequenceChunk& chunk) {
  const int end = chunk.first_position + static_cast<int>(chunk.tokens.size());
  chunk.state = table.source;
  for (const int length : table.snapshot_lengths) {
    if (length <= chunk.first_position || length > end || pool_.available() == 0) continue;
    chunk.saves.push_back(table.snapshots.emplace_back(length, pool_.take()));
  }
  // A snapshot at the chunk's end stands in for the sequence's own slot, and is held until the next chunk has read it.
  if (chunk.saves.empty() || chunk.saves.back().length < end) {
    const auto draft = std::ranges::find(table.drafts, end, &StateSave::length);
    chunk.saves.push_back({end, draft != table.drafts.end() ? draft->slot : table.own});
  }
  table.source = chunk.saves.back().slot;
}

void StateCache::commit(Table& table, std::span<const PagePool::Prefix> prefixes, int length) {
  if (table.matched) pool_.release(*std::exchange(table.matched, std::nullopt));
  for (; !table.snapshots.empty() && table.snapshots.front().length <= length; table.snapshots.pop_front()) {
    const auto [saved_length, slot] = table.snapshots.front();
    pool_.keep_for(prefixes[saved_length / kPageTokens - 1], slot);
    if (saved_length == length) {
      table.matched = slot;
    } else {
      pool_.release(slot);
    }
  }
  for (; !table.drafts.empty() && table.drafts.front().length <= length; table.drafts.pop_front()) {
    pool_.release(std::exchange(table.own, table.drafts.front().slot));
  }
}

void StateCache::roll_back(Table& table) {
  if (table.drafts.empty()) return;
  for (const StateSave& draft : std::exchange(table.drafts, {})) pool_.release(draft.slot);
  table.source = table.own;
}

void StateCache::release(Table& table) {
  roll_back(table);
  for (const StateSave& snapshot : table.snapshots) pool_.release(snapshot.slot);
  if (table.matched) pool_.release(*table.matched);
  pool_.release(table.own);
}

}  // namespace lockstep
