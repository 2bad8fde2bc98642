// A launch takes as long as it takes. Only a rank that is stopped, asleep on a file, or very long unmoved is at fault.

#include <algorithm>

#include "engine/base/units.h"
#include "engine/diagnosis/verdicts/findings.h"
#include "engine/diagnosis/verdicts/wording.h"

namespace lockstep {
namespace {

bool is_preparing(const RankView& rank) { return rank.phase() < RankPhase::Joining; }

Verdict stalled_in_launch(const JobView& job, const std::vector<int>& suspects) {
  const RankView& first = job[suspects.front()];
  const bool stopped = first.status.process == ProcessState::Stopped;
  const std::string file = stopped ? "" : first.status.awaited_file;
  Verdict verdict{.kind = VerdictKind::Stalled, .ranks = suspects};
  verdict.waiting = job.where(
      [&](const RankView& rank) { return !is_preparing(rank) && !std::ranges::binary_search(suspects, rank.rank()); });
  verdict.message =
      fmt::format("{} has {} for {} {}{}.", introduce(first), stopped ? "been frozen" : "made no progress",
                  describe_duration(stopped ? first.status.heartbeat_age_seconds : first.status.unmoved_seconds),
                  describe(first.place, first.phase()), file.empty() ? "" : ", and waits for " + file);
  if (suspects.size() > 1) {
    verdict.message += fmt::format(" {} stalled too.", name_ranks(std::span(suspects).subspan(1), "is", "are"));
  }
  if (!verdict.waiting.empty()) verdict.message += fmt::format(" {}.", name_ranks(verdict.waiting, "waits", "wait"));
  verdict.evidence.push_back(
      fmt::format("Rank {} has loaded {}.", first.rank(), format_bytes(first.status.recorder.loaded_bytes)));
  verdict.advice = stopped ? advise_to_resume(first)
                           : fmt::format("Check {} on {}.",
                                         file.empty() ? "the device, and the disk that holds the model,"
                                                      : "the disk or file server behind that file",
                                         first.plan.host);
  return verdict;
}

}  // namespace

std::optional<Verdict> find_launch_hang(const JobView& job) {
  const DiagnosisLimits& limits = job.limits();
  const std::vector<int> suspects = job.where([&](const RankView& rank) {
    if (rank.status.process == ProcessState::Stopped) return rank.status.heartbeat_age_seconds >= limits.stall;
    return is_preparing(rank) && (rank.status.unmoved_seconds >= limits.loading ||
                                  (!rank.status.awaited_file.empty() && rank.status.asleep_seconds >= limits.file));
  });
  if (!suspects.empty()) return stalled_in_launch(job, suspects);

  const bool gave_up = job.any([](const RankView& rank) { return rank.phase() == RankPhase::Halted; });
  if (job.any(is_preparing) || job.quiet_seconds() < (gave_up ? limits.transport : limits.joining)) {
    return std::nullopt;
  }
  const std::vector<int> unjoined = job.where([](const RankView& rank) { return rank.phase() != RankPhase::Idle; });
  Verdict verdict{
      .kind = VerdictKind::Transport,
      .waiting = unjoined,
      .message =
          fmt::format("All ranks have loaded, but {} not connected to the others in {}. No single rank is implicated.",
                      uncapitalised(name_ranks(unjoined, "has", "have")), describe_duration(job.quiet_seconds())),
      .advice = "Check that no firewall lies between the hosts, or open some ports in it and name them with --ports."};
  name_broken_links(verdict, job);
  return verdict;
}

}  // namespace lockstep
