#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "engine/inference/backend/batch.h"
#include "engine/inference/runtime/kv_cache/page_pool.h"
#include "engine/inference/runtime/kv_cache/sequence_input.h"

namespace lockstep {

/// Decides where the ranks keep each sequence's keys and values, and which prefixes outlive their sequences.
///
/// Its callers know nothing of the cache's layout. They speak of a sequence's first `length` tokens, and take whatever
/// length they are granted. A sequence is admitted. Then each of its chunks is reserved, placed, and once its step has
/// run, committed, or for a wrong draft rolled back. At last the sequence is released.
///
/// Every rank runs steps in the order in which their chunks were placed. So room that is given up may be reserved again
/// at once, even while steps that use it are under way.
class KvCacheManager {
 public:
  explicit KvCacheManager(int pages) : pool_(pages) {}

  /// Matches the longest prefix that is cached, sets room aside for the rest of the input, and returns the prefix's
  /// length. That never includes the last token, whose logits are wanted. Nothing if the running sequences would be
  /// left no room to grow; a sequence that fits the whole cache is always admitted to an empty one.
  std::optional<int> admit(SequenceId id, const SequenceInput& input);

  /// Makes room for a chunk that is to end at `length`, and returns where it may end, which can be earlier. Within the
  /// input that was admitted, that is at least one token on. Beyond it, another sequence may have to be released first.
  int reserve(SequenceId id, int length);

  /// The same for a draft, which gets only room that no other sequence is about to need.
  int reserve_draft(SequenceId id, int length);

  /// Writes into a reserved chunk where the ranks find its context, and where they store its own tokens.
  void place(SequenceId id, SequenceChunk& chunk) const;

  /// The first `length` tokens have been computed without a fault, and will not be rolled back. Others may share them.
  void commit(SequenceId id, const SequenceInput& input, int length);

  /// Gives up the room beyond `length`, which is what was last committed.
  void roll_back(SequenceId id, int length);

  /// Gives up all of a sequence's room. What it has committed stays to be matched, until that room is needed.
  void release(SequenceId id);

  /// The room that sequences hold, in tokens.
  int64_t held_tokens() const { return int64_t{pool_.held()} * kPageTokens; }

 private:
  struct PageTable {
    std::vector<int32_t> pages;
    int committed_pages = 0;  ///< Its first pages, which others can find.
    PagePool::Prefix prefix;  ///< What those stand for.
  };

  PageTable match_prefix(const SequenceInput& input) const;
  int grow(PageTable& table, int length, int spare_pages);
  void shrink(PageTable& table, int length);

  PagePool pool_;
  std::map<SequenceId, PageTable> tables_;
};

}  // namespace lockstep
