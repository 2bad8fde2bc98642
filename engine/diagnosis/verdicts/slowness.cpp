// A rank that moves, but keeps the others waiting: at one place in every step, or all through its steps.

#include <algorithm>

#include "engine/base/units.h"
#include "engine/diagnosis/verdicts/findings.h"
#include "engine/diagnosis/verdicts/wording.h"

namespace lockstep {
namespace {

constexpr double kSlowFactor = 3;
constexpr double kLeastExcessSeconds = 0.01;

const Pace& pace_of(const RankView& rank) { return rank.status.recorder.pace; }

Verdict slow(const JobView& job, const RankView& rank, const std::string& statement) {
  Verdict verdict{.kind = VerdictKind::Slow, .ranks = {rank.rank()}};
  verdict.waiting = job.where([&](const RankView& other) { return other.rank() != rank.rank(); });
  verdict.message =
      fmt::format("{} is slow: {}.{} The job goes on.", introduce(rank), statement,
                  verdict.waiting.empty() ? "" : " " + name_ranks(verdict.waiting, "waits", "wait") + " for it.");
  verdict.advice =
      fmt::format("Look for {} on {}. A smaller share (--shares) or leaving it out would speed the job up.",
                  rank.on_gpu() ? "throttling, or another user of the GPU," : "other work", rank.plan.host);
  return verdict;
}

// Where all ranks of a gather come late, that is the work and nobody waits.
bool holds_up_peers(const JobView& job, const RankView& rank, const Lingering& late) {
  const std::span<const RankView> stage = job.stage_of(rank.rank());
  const CollectiveKind kind = late.first.kind;
  if (stage.size() == 1 || kind == CollectiveKind::Send || kind == CollectiveKind::Receive) return true;
  // Nobody waits inside a gather for the rank that takes it.
  const bool is_awaited = kind == CollectiveKind::AllGather || &rank != &stage.front();
  return std::ranges::any_of(stage, [&](const RankView& peer) {
    const Pace& pace = pace_of(peer);
    return !(pace.lingering && pace.lingering->first.site == late.first.site) &&
           (!is_awaited || pace.waiting_seconds >= late.seconds / 2);
  });
}

std::optional<Verdict> find_lingering(const JobView& job) {
  for (const RankView& rank : job.ranks()) {
    const std::optional<Lingering>& late = pace_of(rank).lingering;
    if (!late || !holds_up_peers(job, rank, *late)) continue;
    if (late->first.site.in_layer() && late->seconds < layer_fetch_seconds(rank.plan)) continue;
    Verdict verdict = slow(job, rank,
                           fmt::format("it came {:.2f} s late to {}, and to that site in every step since",
                                       late->seconds, describe(late->first)));
    locate(verdict, {Stance::Before, late->first});
    verdict.evidence.push_back(fmt::format("That is {} steps in a row.", format_count(late->steps)));
    return verdict;
  }
  return std::nullopt;
}

std::optional<Verdict> find_straggler(const JobView& job, std::span<const RankView> stage) {
  const RankView& slowest =
      *std::ranges::max_element(stage, {}, [](const RankView& rank) { return pace_of(rank).working_seconds; });
  const Pace& pace = pace_of(slowest);
  double usual = 0;
  for (const RankView& peer : stage) {
    if (pace_of(peer).window_end != pace.window_end) return std::nullopt;
    if (&peer == &slowest) continue;
    const double share =
        static_cast<double>(slowest.plan.decode_bytes) / std::max(1.0, static_cast<double>(peer.plan.decode_bytes));
    // The plan may have given it more to fetch, too.
    const double fetching = fetch_seconds(slowest.plan.memory.host_bytes - peer.plan.memory.host_bytes);
    usual = std::max(usual, pace_of(peer).working_seconds * std::max(1.0, share) + std::max(0.0, fetching));
  }
  if (stage.size() == 1 || pace.working_seconds < std::max(kSlowFactor * usual, usual + kLeastExcessSeconds)) {
    return std::nullopt;
  }
  Verdict verdict = slow(job, slowest,
                         fmt::format("it works {:.0f} ms in a step, where the others of its stage would need {:.0f} ms",
                                     pace.working_seconds * 1e3, usual * 1e3));
  verdict.step = pace.window_end - Pace::kWindowSteps;
  verdict.evidence.push_back(fmt::format("These are medians of steps {} to {}, without the time inside collectives.",
                                         format_count(*verdict.step), format_count(pace.window_end - 1)));
  return verdict;
}

}  // namespace

std::optional<Verdict> find_slow_rank(const JobView& job) {
  // A pace outlasts the steps that it was taken from, and in an idle job nobody waits.
  const bool runs = job.any([](const RankView& rank) { return rank.phase() == RankPhase::Running; });
  if (!runs && !job.seen().has_work) return std::nullopt;
  std::optional<Verdict> verdict = find_lingering(job);
  for (const StagePlan& stage : job.plan().stages) {
    if (!verdict) verdict = find_straggler(job, job.stage_of(stage.ranks.begin));
  }
  return verdict;
}

}  // namespace lockstep
