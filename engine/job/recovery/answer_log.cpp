#include "engine/job/recovery/answer_log.h"

#include <algorithm>

#include <fmt/chrono.h>

#include "engine/base/units.h"

namespace lockstep {
namespace {

/// More than any job finishes in a round of its devices' checks.
constexpr size_t kKeptAnswers = size_t{1} << 18;
constexpr size_t kListedAnswers = 4096;

}  // namespace

void AnswerLog::note(uint64_t logits_digest) {
  if (answers_.size() == kKeptAnswers) answers_.pop_front();
  answers_.push_back({Clock::now(), logits_digest});
}

void AnswerLog::describe_since(Clock::time_point since, Verdict& verdict) const {
  Doubt& doubt = verdict.doubt.value();
  const auto first = std::ranges::lower_bound(answers_, since, {}, &Answer::end);
  doubt.answers = answers_.end() - first;
  for (auto answer = answers_.end() - std::min<int64_t>(doubt.answers, kListedAnswers); answer != answers_.end();
       ++answer) {
    doubt.digests.push_back(answer->logits_digest);
  }
  const auto time = std::chrono::system_clock::now() - (Clock::now() - since);
  doubt.since = fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));
  const std::string finished =
      doubt.answers == 0   ? "No answer has ended"
      : doubt.answers == 1 ? "One answer is in doubt, which has ended"
                           : fmt::format("{} answers are in doubt, which have ended", format_count(doubt.answers));
  verdict.evidence.insert(verdict.evidence.begin(),
                          fmt::format("{} since {}. After a restart, open answers are computed again from that moment, "
                                      "and fail if a token differs.",
                                      finished, doubt.since));
}

}  // namespace lockstep
