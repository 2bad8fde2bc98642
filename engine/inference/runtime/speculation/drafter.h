#pragma once

#include <span>
#include <vector>

#include "engine/base/range.h"
#include "engine/inference/runtime/kv_cache/sequence_input.h"

namespace lockstep {

class Sequence;

struct DraftToken {
  TokenId token = 0;
  double chance = 0;  ///< That it is the one chosen, and that all before it in its draft are.
};

struct DraftQuery {
  SequenceId sequence = 0;
  std::span<const TokenId> tokens;   ///< With the prompt. They extend those of the sequence's last query.
  int most = 0;                      ///< At least 1.
  const Sequence* source = nullptr;  ///< It knows how its tokens are chosen.
  double row_cost = 0;               ///< Of verifying one draft token, as in StepOutlook.
};

/// What a decode step is expected to yield and to take. Times are shares of the time to read the model's weights.
struct StepOutlook {
  double tokens = 0;
  double time = 1;
  int spare_rows = 0;
  double pass_cost = 0;   ///< Of a pass of the drafter,
  double token_cost = 0;  ///< and of each token in it.

  /// Whether that would raise the tokens a second.
  bool gains_from(double more_tokens, double more_time) const { return more_tokens * time > more_time * tokens; }
};

/// The tokens of one sequence that a step has computed, without any draft that was rejected.
struct ComputedTokens {
  DraftQuery query;
  Range positions;
  int first_row = 0;
};

/// Guesses how sequences go on. A wrong guess costs time, and never changes an answer.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// A draft for each query, which may be empty. Called at most once a step.
  virtual std::vector<std::vector<DraftToken>> propose(std::span<const DraftQuery> queries, StepOutlook outlook) = 0;

  /// After a step of so few sequences that they may come to draft, and before the next is run.
  virtual void observe(std::span<const ComputedTokens> /*computed*/, StepOutlook /*outlook*/) {}

  /// The sequence has ended. It may never have been asked about.
  virtual void forget(SequenceId sequence) = 0;
};

}  // namespace lockstep
