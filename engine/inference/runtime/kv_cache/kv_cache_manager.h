#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "engine/inference/backend/batch.h"
#include "engine/inference/runtime/kv_cache/page_pool.h"
#include "engine/inference/runtime/kv_cache/sequence_input.h"
#include "engine/inference/runtime/kv_cache/state_cache.h"
#include "engine/inference/runtime/kv_cache/window_cache.h"

namespace lockstep {

/// Decides where the ranks keep each sequence's keys, values and recurrent states, and which prefixes outlive their
/// sequences.
///
/// Its callers know nothing of the cache's layout. They speak of a sequence's first `length` tokens, and take whatever
/// length they are granted. A sequence is admitted. Then each of its chunks is reserved, placed, and once its step has
/// run, committed, or for a wrong draft rolled back. At last the sequence is released.
///
/// Every rank runs steps in the order in which their chunks were placed. So room that is given up may be reserved again
/// at once, even while steps that use it are under way.
class KvCacheManager {
 public:
  explicit KvCacheManager(const CacheShape& shape);

  /// Matches the longest prefix that is cached, sets room aside for the rest of the input, and returns the prefix's
  /// length. That never includes the last token, whose logits are wanted. Nothing if the running sequences would be
  /// left no room to grow; a sequence that fits the whole cache is always admitted to an empty one.
  std::optional<int> admit(SequenceId id, const SequenceInput& input);

  /// Makes room for a chunk that is to end at `length`, and returns where it may end, which can be earlier. If
  /// that is not even one token on, the sequence's earlier chunks must be committed first, or another sequence
  /// released.
  int reserve(SequenceId id, int length);

  /// The same for a draft, which gets only room that no other sequence is about to need.
  int reserve_draft(SequenceId id, int length);

  /// Writes into a reserved chunk where the ranks find its context, and where they store its own tokens.
  void place(SequenceId id, SequenceChunk& chunk);

  /// The first `length` tokens have been computed without a fault, and will not be rolled back. Others may share them.
  void commit(SequenceId id, const SequenceInput& input, int length);

  /// Gives up the room beyond `length`, which is what was last committed.
  void roll_back(SequenceId id, int length);

  /// Gives up all of a sequence's room. What it has committed stays to be matched, until that room is needed.
  void release(SequenceId id);

  /// The room that sequences hold, in tokens.
  int64_t held_tokens() const { return int64_t{pool_.held()} * kPageTokens; }
  int64_t free_tokens() const { return int64_t{pool_.available()} * kPageTokens; }

 private:
  struct Tables {
    std::vector<int32_t> pages;
    std::vector<PagePool::Prefix> prefixes;  ///< What its first pages end, which others can find.
    int placed = 0;                          ///< Where its last chunk ends.
    WindowCache::Table window;
    StateCache::Table states;
  };

  Tables match_pages(const SequenceInput& input) const;
  size_t resumable_pages(std::span<const PagePool::Prefix> prefixes) const;
  int grow(Tables& tables, int length, int spare_pages);
  void shrink(Tables& tables, int length);

  PagePool pool_;
  std::optional<WindowCache> window_;
  std::optional<StateCache> states_;
  std::map<SequenceId, Tables> tables_;
};

}  // namespace lockstep
