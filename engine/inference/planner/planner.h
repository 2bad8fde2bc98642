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
};

/// Splits the model over a rank for each placement, in order. A plan that does not fit is returned with its `misfit`;
/// a config or options that make no sense, and shapes that the ranks cannot run, are bad input.
JobPlan make_plan(const ModelDescription& model, std::span<const Placement> placements, const PlanOptions& options);

/// Refuses, as bad input, a drill that could never happen under this plan.
void check_drill(const Drill& drill, const JobPlan& plan);

}  // namespace lockstep
