#include "engine/diagnosis/verdicts/diagnose.h"

#include "engine/diagnosis/verdicts/evidence.h"
#include "engine/diagnosis/verdicts/findings.h"

namespace lockstep {
namespace {

std::optional<Verdict> find_fault(const JobView& job) {
  if (std::optional<Verdict> decay = find_decay(job)) return decay;
  if (std::optional<Verdict> quit = find_agent_quit(job)) return quit;
  // What follows from a skipped collective says nothing about the ranks that it strikes.
  if (job.any(&RankView::has_skipped) || job.any(&RankView::exited)) {
    std::optional<Verdict> end = job.any(&RankView::has_skipped) ? find_skip(job) : find_exit(job);
    return end ? end : find_unreachable(job);
  }
  std::optional<Verdict> verdict = find_failed_check(job);
  if (!verdict) verdict = find_unreachable(job);
  if (!verdict) verdict = job.any(&RankView::launching) ? find_launch_hang(job) : find_hang(job);
  return verdict ? verdict : find_slow_rank(job);
}

}  // namespace

std::optional<Verdict> diagnose(const JobPlan& plan, const JobObservation& seen) {
  const JobView job(plan, seen);
  std::optional<Verdict> verdict = find_fault(job);
  if (verdict) add_evidence(*verdict, job);
  return verdict;
}

std::optional<Verdict> diagnose_nonfinite(const JobPlan& plan, const JobObservation& seen, int64_t step) {
  return find_nonfinite(JobView(plan, seen), step);
}

}  // namespace lockstep
