#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/runtime/kv_cache/page_pool.h"

namespace lockstep {

/// The slots of the recurrent layers. A state cannot be cut back, so whatever may be returned to needs a slot of its
/// own: a snapshot at the end of a prefix that others are likely to share, and the state after each draft token.
/// Snapshots stay to be matched until their room is needed.
class StateCache {
 public:
  struct Table {
    int32_t own = 0;
    int32_t source = kZeroState;        ///< What the next chunk starts from.
    std::optional<int32_t> matched;     ///< A snapshot that a chunk starts from, until that chunk is committed.
    std::vector<int> snapshot_lengths;  ///< Rising, and whole pages.
    std::deque<StateSave> snapshots;    ///< Placed, and not committed yet.
    std::deque<StateSave> drafts;       ///< Reserved, and neither committed nor rolled back.
  };

  explicit StateCache(int slots) : pool_(slots) {}

  bool can_resume(PagePool::Prefix prefix) const { return pool_.find_for(prefix).has_value(); }

  /// For a sequence that goes on from a prefix with a snapshot, or from nothing.
  bool has_room(std::optional<PagePool::Prefix> prefix) const;
  Table resume(std::optional<PagePool::Prefix> prefix, std::vector<int> snapshot_lengths);

  /// Takes a slot for each draft token after `placed`, up to `length`, and returns the length that has them.
  int reserve_draft(Table& table, int placed, int length);

  void place(Table& table, SequenceChunk& chunk);

  /// `prefixes[i]` stands for the sequence's first i + 1 pages.
  void commit(Table& table, std::span<const PagePool::Prefix> prefixes, int length);

  void roll_back(Table& table);
  void release(Table& table);

 private:
  PagePool pool_;
};

}  // namespace lockstep
