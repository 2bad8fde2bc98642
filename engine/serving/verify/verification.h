#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/job/controller.h"
#include "engine/serving/update.h"
#include "engine/serving/verify/recorded_answer.h"

namespace lockstep {

/// Where a recorded answer and its replay part.
struct AnswerDifference {
  std::string message;
  std::optional<int> sequence;
  std::optional<int64_t> token;  ///< Its index in the answer.
};

/// What a job has made so far for one recorded answer.
struct Replay {
  std::vector<Update> scores;
  std::vector<SequenceFinished> sequences;
};

/// Makes recorded answers again with a job that its owner runs, until one differs. Request ids are their indices.
class Verification {
 public:
  /// With `trusts_prompt_tokens`, a chat's prompt is its recorded tokens, and is not encoded again.
  Verification(std::vector<RecordedAnswer> answers, bool trusts_prompt_tokens);

  /// Takes every event of the job. A job too small for an answer is bad input. A RequestFailed is the owner's to raise.
  void handle(const Event& event);

  /// Keeps the job full.
  void advance(Controller& controller);

  /// All agree, or the first that does not is known.
  bool done() const;

  const std::vector<RecordedAnswer>& answers() const { return answers_; }

  /// How many answers agree, counting from the first.
  size_t agreed() const;

  /// Once it is done: how `answers()[agreed()]` differs, if there is one.
  const std::optional<AnswerDifference>& difference() const { return difference_; }

  /// Sentences on how this job is unlike the one that made an answer.
  std::vector<std::string> changes_since(const RecordedAnswer& answer) const;

 private:
  void adopt_plan(const JobPlanned& planned);
  void add_scores(RequestId request, int sequence, const TokenScores& scores, bool are_of_prompt);
  void finish(const SequenceFinished& sequence);

  std::vector<RecordedAnswer> answers_;
  Provenance provenance_;
  int64_t window_ = 0;
  size_t next_ = 0;
  size_t end_;  ///< The first answer that is known to differ, or else their number.
  std::map<size_t, Replay> running_;
  SpellingTable spellings_;
  std::optional<AnswerDifference> difference_;
};

}  // namespace lockstep
