#pragma once

#include <deque>
#include <map>
#include <optional>

#include "engine/inference/runtime/kv_cache/kv_cache_manager.h"
#include "engine/inference/runtime/speculation/acceptance.h"
#include "engine/inference/runtime/speculation/draft_runner.h"
#include "engine/inference/runtime/speculation/drafter.h"

namespace lockstep {

/// Drafts with a draft model or a draft layer: one pass for each token, as long as the next is expected to pay. It
/// chooses tokens as their sequence will, with the same penalties and random draws.
///
/// It has a cache of its own, with prefix caching, so it needs to know nothing of the scheduler. It reads a text only
/// when it is going to draft for it. A draft layer's position p has the text's token p + 1, and the model's hidden
/// state at p, or zeros where that was never computed or is no longer kept.
class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(DraftRunner& runner, const JobPlan& plan);

  std::vector<std::vector<DraftToken>> propose(std::span<const DraftQuery> queries, StepOutlook outlook) override;
  void observe(std::span<const ComputedTokens> computed, StepOutlook outlook) override;
  void forget(SequenceId sequence) override;

 private:
  struct Guess {
    TokenId token;
    double probability;  ///< By the drafter.
  };

  /// A sequence as the drafter has it.
  struct Text {
    SequenceInput input;
    Acceptance acceptance;
    std::optional<int> cached;   ///< Its tokens in the cache, once that has admitted it.
    std::deque<int64_t> states;  ///< The numbers of its latest hidden states,
    int states_end = 0;          ///< and the position after them.
    std::vector<Guess> guesses;  ///< At the tokens after `input`.
    bool met_nan = false;

    int64_t state_at(int position) const;
  };

  /// A draft in the making.
  struct Draft {
    const DraftQuery* query;
    Text* text;
    int readable;                 ///< The tokens that may be read without choosing another.
    double chance = 1;            ///< That all guesses so far are right.
    std::vector<TokenId> tokens;  ///< The query's and the guesses.
    int row = 0;                  ///< Of its last token in the last pass,
    int logit_row = 0;            ///< and of its logits.
  };
  using Drafts = std::vector<Draft>;

  Text& follow(const DraftQuery& query);
  void release(SequenceId sequence, Text& text);
  void keep_those_that_pay(Drafts& drafts, int depth, const StepOutlook& outlook) const;
  void admit(Drafts& drafts, const StepOutlook& outlook);
  void add_chunk(Batch& batch, std::vector<int64_t>& states, const Draft& draft, int end);
  void commit(const Draft& draft);
  void read(const Drafts& drafts);
  Batch first_pass(Drafts& drafts);
  Batch next_pass(Drafts& drafts);
  void guess(Batch batch, Drafts& drafts);

  DraftRunner& runner_;
  KvCacheManager cache_;
  int skipped_tokens_;  ///< At the start of a text.
  int most_read_tokens_;
  bool uses_buckets_;
  Acceptance acceptance_;
  std::map<SequenceId, Text> texts_;
};

}  // namespace lockstep
