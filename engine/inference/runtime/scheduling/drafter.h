#pragma once

#include <span>
#include <vector>

#include "engine/inference/runtime/kv_cache/sequence_input.h"

namespace lockstep {

struct DraftToken {
  TokenId token = 0;
  double chance = 0;  ///< That it is the one chosen, and that all before it in its draft are.
};

struct DraftQuery {
  SequenceId sequence = 0;
  std::span<const TokenId> tokens;  ///< With the prompt. They extend those of the sequence's last query.
  int most = 0;                     ///< At least 1.
};

/// Guesses how sequences go on. A wrong guess costs time, and never changes an answer.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// A draft for each query, which may be empty. Called at most once a step.
  virtual std::vector<std::vector<DraftToken>> propose(std::span<const DraftQuery> queries) = 0;

  /// The sequence has ended. It may never have been asked about.
  virtual void forget(SequenceId sequence) = 0;
};

}  // namespace lockstep
