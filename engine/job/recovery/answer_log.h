#pragma once

#include <chrono>
#include <cstdint>
#include <deque>

#include "engine/diagnosis/verdicts/verdict.h"

namespace lockstep {

/// The latest answers that a job has finished, in case a device turns out to have been failing meanwhile.
class AnswerLog {
 public:
  using Clock = std::chrono::steady_clock;

  void note(uint64_t logits_digest);

  /// Fills in those that have ended since then, and adds a line on them to the verdict's evidence.
  void describe_since(Clock::time_point since, Verdict& verdict) const;

 private:
  struct Answer {
    Clock::time_point end;
    uint64_t logits_digest = 0;
  };

  std::deque<Answer> answers_;
};

}  // namespace lockstep
