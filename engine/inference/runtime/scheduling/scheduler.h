#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/runtime/scheduling/page_pool.h"
#include "engine/inference/runtime/scheduling/waiting_queue.h"

namespace lockstep {

struct SchedulerLimits {
  int pages = 0;
  int max_sequences = 0;      ///< In one step.
  int step_tokens = 0;        ///< At least max_sequences.
  int steps_in_flight = 1;    ///< One for each pipeline stage.
  bool uses_buckets = false;  ///< The back end replays recorded decode steps.
};

struct NewSequence {
  SequenceId id = 0;                                   ///< Ids must rise.
  std::shared_ptr<const std::vector<TokenId>> prompt;  ///< Shared by the sequences of a request.
  std::vector<TokenId> answer;                         ///< So far.
  int64_t caller = 0;
  bool paced = true;  ///< While it decodes, steps take only short chunks of prompts.
};

/// A step's batch, and whose each chunk is.
struct ScheduledStep {
  struct Entry {
    SequenceId sequence;
    int cached_tokens;      ///< After this step.
    int reused_tokens;      ///< Of its prompt, found in the cache when it first started.
    bool needs_token;       ///< The chunk ends with the sequence's last token, so its logits choose the next.
    bool is_draft = false;  ///< Its token is a guess at what the entry before it will choose.
  };

  Batch batch;
  std::vector<Entry> entries;
  int prompt_tokens = 0;  ///< Those that are not decoded, but read in chunks.
};

/// Decides which tokens each step computes, and which pages of the KV cache they use. It knows nothing of models, and
/// relies on their exactness: nothing that it decides changes an answer.
///
/// Sequences start in the order of the WaitingQueue, from the longest prefix that the cache has. A step takes a token
/// of each decoding sequence, and fills up with chunks of prompts. When rows or pages run out, the caller that has the
/// most sequences gives up its youngest, which starts again later. The oldest sequence of all is never pre-empted, so
/// there is always progress.
///
/// Steps must run in order on every stage, and then several may be under way at once.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits) : limits_(limits), pool_(limits.pages) {}

  /// All that it will ever cache must fit the whole of `pages`.
  void add(NewSequence sequence);

  /// Continues a sequence whose entry had `needs_token`.
  void append(SequenceId id, TokenId token);

  void remove(SequenceId id);

  /// The entry's step has run and given finite logits, so others may now share the pages that it filled. A draft's
  /// entry is confirmed only if its token was chosen, and after that has been appended.
  void confirm(const ScheduledStep::Entry& entry);

  bool has_work() const { return !sequences_.empty(); }

  /// The room in pages that sequences hold.
  int64_t held_tokens() const { return int64_t{limits_.pages - pool_.available()} * kPageTokens; }

  int64_t preemptions() const { return preemptions_; }

  /// While a paced sequence is decoding, the step takes at most `paced_tokens` of prompts. Nothing if all wait for
  /// steps that are under way.
  std::optional<ScheduledStep> next_step(int paced_tokens);

  /// Adds a draft after each entry of the newest step, all of whose chunks have one token. A draft never costs
  /// another sequence its pages: it is cut short instead, in `drafts` too.
  void add_drafts(ScheduledStep& step, std::span<std::vector<TokenId>> drafts);

 private:
  struct Sequence : NewSequence {
    std::vector<int32_t> pages;  ///< May reach past its tokens, for a draft.
    int cached = 0;
    int shared_pages = 0;                              ///< Its first pages, which others can find.
    PagePool::Prefix prefix = PagePool::kEmptyPrefix;  ///< Of those.
    std::optional<int> reused;
    bool generating = false;
    bool awaits_token = false;

    int size() const { return static_cast<int>(prompt->size() + answer.size()); }
    int pending() const { return size() - cached; }
    bool decodes() const { return generating && pending() == 1; }
    void copy_tokens(int first, std::span<TokenId> out) const;
    std::array<TokenId, kPageTokens> tokens_of_page(size_t index) const;
  };

  bool admit();
  void admit_in_place_of_others();
  Sequence* choose_victim() const;
  void preempt(Sequence& sequence);
  bool make_room(Sequence& sequence);
  void release_pages(Sequence& sequence);
  void add_decodes(ScheduledStep& step);
  std::vector<Sequence*> choose_prompts(int budget, int most, bool admits);
  void add_chunks(ScheduledStep& step, int budget, bool admits);
  static void add_chunk(ScheduledStep& step, Sequence& sequence, int count);
  void choose_bucket(Batch& batch) const;

  SchedulerLimits limits_;
  PagePool pool_;
  std::map<SequenceId, Sequence> sequences_;
  std::vector<Sequence*> running_;  ///< In the order in which they started.
  WaitingQueue waiting_;
  int64_t next_step_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace lockstep
