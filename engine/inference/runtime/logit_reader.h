#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/inference/backend/backend.h"
#include "engine/inference/runtime/requests/sequence.h"
#include "engine/inference/runtime/scheduling/scheduler.h"

namespace lockstep {

/// What a step gave for one of its chunks.
struct ChunkResult {
  LogitSummary summary;  ///< Of its last row. It is finite only if all its rows are.
  ChosenToken chosen;
  std::vector<ChosenToken> top;
  std::vector<PromptScored> prompt_scores;
  std::optional<Failure> failure;  ///< Of the sequence's masks.

  /// The last row, if the sequence's masks were late. Then no token has been chosen yet.
  std::vector<float> late_logits;
};

/// Turns a step's logits into tokens and scores. They stay on the device, which is asked only about the rows where
/// their summary does not suffice.
class LogitReader {
 public:
  /// Tokens are chosen among the first `vocabulary` logits.
  LogitReader(Backend& backend, int vocabulary) : backend_(backend), vocabulary_(vocabulary) {}

  /// `sequences` has each entry's, or null if it has ended. Masks are awaited until `deadline`.
  std::vector<ChunkResult> read(const ScheduledStep& step, MatrixView logits,
                                std::span<const Sequence* const> sequences, Sequence::Clock::time_point deadline);

  /// Between steps, once the masks have come: makes the choice that read() had to leave.
  void choose_late(ChunkResult& result, const Sequence& sequence);

 private:
  /// A row that is to be read, and what is known of it so far.
  struct Row {
    LogitSummary summary;
    ChosenToken chosen;
    std::vector<ChosenToken> top;
  };

  void choose(MatrixView logits, std::span<const TokenChoice> choices, std::vector<Row>& rows);
  MatrixView choosable(MatrixView logits) const;

  Backend& backend_;
  int vocabulary_;
  MatrixView spare_row_;  ///< Of the logits, which nothing needs between steps.
};

}  // namespace lockstep
