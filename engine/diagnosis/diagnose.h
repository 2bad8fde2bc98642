#pragma once

#include <optional>
#include <span>

#include "engine/diagnosis/verdict.h"
#include "engine/plan/plan.h"
#include "engine/protocol/rank_status.h"

namespace lockstep {

/// The controller's knowledge of one rank.
struct RankObservation {
  std::optional<RankStatus> status;  ///< The latest; nothing before the first.
  double silence_seconds = 0;        ///< Since its agent was last heard.
  bool link_closed = false;          ///< The channel to its agent has ended.
};

struct DiagnosisLimits {
  double stall_seconds = 2;
  double unreachable_seconds = 10;
};

/// What is wrong with the job, if anything. A pure function. `ranks` has an entry for each rank of the plan, and
/// `has_work` says whether any request is open.
std::optional<Verdict> diagnose(const JobPlan& plan, std::span<const RankObservation> ranks, bool has_work,
                                const DiagnosisLimits& limits = {});

/// Where the NaN or infinity arose that failed a request in `step`. Nothing while the reports that would tell have
/// not arrived.
std::optional<Verdict> diagnose_nonfinite(const JobPlan& plan, std::span<const RankObservation> ranks, int64_t step);

}  // namespace lockstep
