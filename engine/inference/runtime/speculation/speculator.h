#pragma once

#include <limits>
#include <map>
#include <memory>

#include "engine/api/plan.h"
#include "engine/inference/runtime/requests/sequence.h"
#include "engine/inference/runtime/scheduling/scheduler.h"
#include "engine/inference/runtime/speculation/drafter.h"

namespace lockstep {

/// What a row adds to a decode step, as a share of the time to read the weights.
struct RowCosts {
  double row = 0;
  double position = 0;  ///< For each token that it attends to.
  int most_rows = 0;    ///< In a step. With buckets, more are taken only where the bucket has them to spare.
  int max_sequences = 0;
  bool uses_buckets = false;
  double drafter_pass = 0;  ///< See DraftPlan, for both.
  double drafter_token = 0;
  int longest_draft = std::numeric_limits<int>::max();
};

/// With --draft-tokens, all are free.
RowCosts row_costs_of(const JobPlan& plan);

/// Decides which draft tokens a decode step verifies: those that raise its expected tokens a second. The more sequences
/// a step has, the likelier a token must be.
class Speculator {
 public:
  Speculator(std::unique_ptr<Drafter> drafter, const RowCosts& costs) : drafter_(std::move(drafter)), costs_(costs) {}

  /// Rows for drafts, in a step of this many sequences.
  int spare_rows(int sequences) const;

  /// `queries` has every sequence of the step, each with the most that it may draft, which may be 0. Returns a draft
  /// for each. `steps` are under way, this one included.
  std::vector<std::vector<TokenId>> choose(std::span<const DraftQuery> queries, int steps = 1);

  /// Shows the drafter a step that has just run, once `sequences` have taken their tokens from it.
  void observe(const ScheduledStep& step, const std::map<SequenceId, Sequence>& sequences, int steps);

  void forget(SequenceId sequence) { drafter_->forget(sequence); }

 private:
  double cost_of(const DraftQuery& query) const;
  StepOutlook outlook_of(std::span<const DraftQuery> queries, int steps) const;

  std::unique_ptr<Drafter> drafter_;
  RowCosts costs_;
};

}  // namespace lockstep
