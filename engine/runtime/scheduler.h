#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "engine/backend/batch.h"

namespace lockstep {

using SequenceId = int64_t;

struct SchedulerLimits {
  int pages = 0;
  int max_sequences = 0;
  int step_tokens = 0;        ///< At least max_sequences.
  bool uses_buckets = false;  ///< The back end replays recorded decode steps.
};

/// A step's batch, and whose each segment is.
struct ScheduledStep {
  struct Entry {
    SequenceId sequence;
    int cached_tokens;  ///< After this step.
    bool needs_token;   ///< The segment ends with the sequence's last token, so its logits choose the next.
  };

  Batch batch;
  std::vector<Entry> entries;
};

/// Decides which tokens each step computes, and which pages of the KV cache they use. It knows nothing of models.
///
/// Sequences start in order of arrival, each once there are pages for its greatest length, so a running sequence
/// never waits for memory. A step takes a token of every decoding sequence, and fills up with chunks of prompts.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits);

  /// `max_length` counts the prompt, and its cache must fit the whole of `pages`.
  void add(SequenceId id, std::vector<TokenId> prompt, int max_length);

  /// Continues a sequence whose entry had `needs_token`.
  void append(SequenceId id, TokenId token);

  /// Frees its pages, whether it is waiting or running.
  void remove(SequenceId id);

  bool has_work() const { return !running_.empty() || !waiting_.empty(); }
  int64_t cached_tokens() const;
  int free_pages() const { return static_cast<int>(free_pages_.size()); }

  /// Needs has_work(), and an append() or remove() for each entry of the last step that needed a token.
  ScheduledStep next_step();

 private:
  struct Sequence {
    SequenceId id;
    std::vector<TokenId> tokens;
    size_t pages_needed;
    std::vector<int32_t> pages;
    int cached = 0;

    int pending() const { return static_cast<int>(tokens.size()) - cached; }
  };

  void admit();

  SchedulerLimits limits_;
  std::vector<int32_t> free_pages_;
  std::deque<Sequence> waiting_;
  std::vector<Sequence> running_;
  int64_t next_step_ = 0;
};

}  // namespace lockstep
