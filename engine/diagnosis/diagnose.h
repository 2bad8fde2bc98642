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
  double stall_seconds = 2;  ///< For which no rank may move, before any is called stalled.
  double unreachable_seconds = 10;
  double gpu_setup_seconds = 15;   ///< In a GPU's first steps, and at each step's start, where graphs are captured.
  double computing_seconds = 600;  ///< For a CPU rank that is busy between two collectives.
  double transport_seconds = 10;   ///< For a collective that all have entered, besides the time that its size needs.
  double loading_seconds = 300;    ///< Without another byte loaded.
  double joining_seconds = 120;
};

/// What is wrong with the job, if anything. A pure function. `ranks` has an entry for each rank of the plan, and
/// `has_work` says whether any request is open.
std::optional<Verdict> diagnose(const JobPlan& plan, std::span<const RankObservation> ranks, bool has_work,
                                const DiagnosisLimits& limits = {});

/// Where the NaN or infinity arose that failed a request in `step`. Nothing while the reports that would tell have
/// not arrived.
std::optional<Verdict> diagnose_nonfinite(const JobPlan& plan, std::span<const RankObservation> ranks, int64_t step);

}  // namespace lockstep
