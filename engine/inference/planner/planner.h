#pragma once

#include <span>

#include "engine/api/drill.h"
#include "engine/api/plan.h"
#include "engine/inference/model/description.h"

namespace lockstep {

/// Where a rank will run. Ranks on one host with the same device share its free memory equally.
struct Placement {
  std::string host;
  DeviceInfo device;
  RankRates rates;
  int host_index = 0;          ///< See RankPlan.
  bool nccl_encrypts = false;  ///< Between this host and all others of the job.
};

/// Splits the model over a rank for each placement, in order. A plan that does not fit is returned with its `misfit`;
/// a config or options that make no sense, and shapes that the ranks cannot run, are bad input.
JobPlan make_plan(const ModelDescription& model, std::span<const Placement> placements, const PlanOptions& options);

/// Whether the user's own choice of stages puts one across hosts, which have these numbers of ranks.
bool asks_for_stage_across_hosts(const PlanOptions& options, std::span<const int> ranks_of_hosts);

/// Refuses, as bad input, a drill that could never happen under this plan.
void check_drill(const Drill& drill, const JobPlan& plan);

}  // namespace lockstep
