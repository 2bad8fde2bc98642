#include "engine/diagnosis/diagnose.h"

#include "engine/diagnosis/findings.h"
#include "engine/diagnosis/wording.h"

namespace lockstep {

std::optional<Verdict> diagnose(const JobPlan& plan, std::span<const RankObservation> ranks, bool has_work,
                                const DiagnosisLimits& limits) {
  const JobView job(plan, ranks, limits);
  std::optional<Verdict> verdict = find_exit(job);
  if (!verdict) verdict = find_failed_check(job);
  if (!verdict) verdict = find_unreachable(job);
  if (!verdict) verdict = job.any(&RankView::launching) ? find_launch_hang(job) : find_hang(job, has_work);
  if (verdict) add_rank_evidence(*verdict, job);
  return verdict;
}

std::optional<Verdict> diagnose_nonfinite(const JobPlan& plan, std::span<const RankObservation> ranks, int64_t step) {
  const DiagnosisLimits limits;
  return find_nonfinite(JobView(plan, ranks, limits), step);
}

}  // namespace lockstep
