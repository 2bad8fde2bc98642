#pragma once

#include <span>

#include "engine/inference/model/layout.h"
#include "engine/inference/planner/planner.h"

namespace lockstep {

/// What the planner is asked. Of the `wanted` sizes, it may lower those that the options do not give.
struct PlanInput {
  /// Wants the initial sizes. The options must have a type.
  PlanInput(const ModelConfig& model, std::span<const Placement> ranks, PlanOptions choices);

  /// Whether the gathers would be encrypted, or the user has asked for it.
  bool may_span_hosts() const;

  const ModelConfig& config;
  std::span<const Placement> placements;
  PlanOptions options;
  Capacity wanted;
};

/// With a stage for each host, or as the options say. A misfit says only what is lacking.
JobPlan plan_by_host(const PlanInput& input);

/// That plan, unless another grouping of the ranks is clearly better or alone fits.
JobPlan choose_split(const PlanInput& input);

/// That plan, with the sizes that it is tuned for. It may have fewer sequences than are `wanted`. Where rates have been
/// measured, a split that is clearly faster takes its place.
JobPlan choose_plan(PlanInput input);

}  // namespace lockstep
