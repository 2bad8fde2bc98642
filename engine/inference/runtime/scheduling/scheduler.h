#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/base/fair_queue.h"
#include "engine/inference/planner/speed.h"
#include "engine/inference/runtime/kv_cache/kv_cache_manager.h"

namespace lockstep {

struct SchedulerLimits {
  int max_sequences = 0;  ///< In one step, and its rows of logits.
  int step_tokens = 0;    ///< At least max_sequences.
  int stages = 1;
  bool uses_buckets = false;  ///< It is a GPU, which replays recorded decode steps and multiplies rows in tiles.
  PipelineFill fill{};        ///< By default, work is not spread over a pipeline's steps.
};

struct NewSequence {
  SequenceId id = 0;
  SequenceInput input;
  int64_t caller = 0;
  bool paced = true;  ///< While it decodes, steps take only short chunks of prompts.
};

/// A step's batch, and whose each chunk is.
struct ScheduledStep {
  struct Entry {
    SequenceId sequence;
    int computed_tokens;    ///< Of the sequence, after this chunk.
    int reused_tokens;      ///< Of its prompt, found in the cache when it first started.
    bool needs_token;       ///< The chunk ends with the sequence's last token, so its logits choose the next.
    bool is_draft = false;  ///< Its token is a guess at what the entry before it will choose.
    bool scores = false;    ///< Its rows of logits are the next of a prompt that is being scored.
  };

  /// A chunk whose one token is still to be chosen, by a chunk of the step before.
  struct AwaitedToken {
    int chunk;
    int earlier_chunk;
  };

  Batch batch;
  std::vector<Entry> entries;
  std::vector<AwaitedToken> awaited;
  int prompt_tokens = 0;  ///< Those that are not decoded, but read in chunks.
};

/// Decides which tokens each step computes (continuous batching). It knows nothing of models or of the cache's layout,
/// and relies on their exactness: nothing that it decides changes an answer.
///
/// Sequences start by fair turns of their callers, from the longest prefix that the cache has. A step takes a token of
/// each decoding sequence, and fills up with chunks of prompts. When rows or the cache run out, the caller that has the
/// most sequences gives up its youngest, which starts again later. The oldest sequence of all is never pre-empted, so
/// there is always progress.
///
/// Steps must run in order on every stage, and then several may be under way at once. After its step, each entry is
/// confirmed or rejected, in order, unless its sequence has been removed.
class Scheduler {
 public:
  Scheduler(const SchedulerLimits& limits, KvCacheManager& cache) : limits_(limits), cache_(cache) {}

  /// At its longest, the sequence must still fit the cache by itself.
  void add(NewSequence sequence);

  /// Continues a sequence whose entry had `needs_token`.
  void append(SequenceId id, TokenId token);

  /// Lets the next step continue such a sequence before its token is known. That chunk of the step under way will
  /// choose it, and append() must give it before any later step is planned.
  void expect_token(SequenceId id, int chunk);

  void remove(SequenceId id);

  bool has_work() const { return !sequences_.empty(); }
  int64_t preemptions() const { return preemptions_; }

  /// How many steps should be under way: one for each stage, or with work enough more, so that a stage has its next
  /// one while the last is on the link.
  int depth() const;

  /// From now on prompts are cut as they would be for one stage, so that an audit can compare steps across splits.
  void keep_steps_whole() {
    limits_.fill = {};
    shapes_steps_ = false;
  }

  /// While a paced sequence is decoding, the step takes at most `paced_tokens` of prompts, or a few times as many if
  /// it is itself part of a burst. Nothing if all wait for steps that are under way.
  std::optional<ScheduledStep> next_step(int paced_tokens);

  /// Adds a draft after each entry of the newest step, all of whose chunks have one token. A draft never costs
  /// another sequence its room in the cache: it is cut short instead, in `drafts` too.
  void add_drafts(ScheduledStep& step, std::span<std::vector<TokenId>> drafts);

  /// The entry's chunk has given finite logits. A draft's entry is confirmed only if its token was chosen, and after
  /// that has been appended.
  void confirm(const ScheduledStep::Entry& entry);

  /// The entry is a draft's, and another token was chosen at its position or before.
  void reject(const ScheduledStep::Entry& entry);

 private:
  struct SequenceState : NewSequence {
    int computed = 0;  ///< Its tokens that are in the cache, or will be after the steps that are under way.
    int chunks_in_flight = 0;
    std::optional<int> reused;
    std::optional<int> choosing_chunk;  ///< While its last token is a stand-in.
    bool generating = false;
    bool began_in_burst = false;

    int pending() const { return input.size() - computed; }
    bool decodes() const { return generating && pending() == 1; }
    bool streams() const { return paced && generating && pending() <= 1; }
    bool scores() const { return input.first_scored.has_value(); }
  };

  /// How much the running streams mind a long step.
  enum class Pace : uint8_t { Free, Relaxed, Strict };

  bool spreads_work() const { return limits_.stages > 1 && limits_.fill.saturating_rows > 0; }
  bool is_in_burst(const SequenceState& sequence) const;
  Pace pace() const;
  int64_t unread_tokens() const;
  int prefill_budget(Pace pace, int paced_tokens, int decodes) const;
  int even_decodes() const;
  int even_budget(std::span<SequenceState* const> prompts, int decodes) const;
  bool admit();
  void admit_in_place_of_others();
  SequenceState* choose_victim() const;
  void preempt(SequenceState& sequence);
  void stop_running(SequenceState& sequence);
  bool make_room(SequenceState& sequence);
  bool break_deadlock();
  void add_decodes(ScheduledStep& step);
  std::vector<SequenceState*> choose_prefills(int64_t budget, int most, bool admits);
  void add_prefills(ScheduledStep& step, int budget, bool admits);
  void add_chunk(ScheduledStep& step, SequenceState& sequence, int count);
  void choose_bucket(Batch& batch) const;

  SchedulerLimits limits_;
  bool shapes_steps_ = limits_.uses_buckets && limits_.stages == 1;  ///< Pipelines even theirs out instead.
  KvCacheManager& cache_;
  std::map<SequenceId, SequenceState> sequences_;
  FairQueue queue_;                      ///< Of all sequences. Each costs the tokens that it came with.
  std::vector<SequenceState*> running_;  ///< Those that the cache has admitted, in that order.
  int64_t next_step_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace lockstep
