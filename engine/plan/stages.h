#pragma once

#include <optional>
#include <vector>

#include "engine/model/config.h"
#include "engine/plan/plan.h"

namespace lockstep {

/// Ranks of each host, in order.
std::vector<Range> ranks_by_host(const std::vector<RankPlan>& ranks);

/// Groups ranks into `count` stages, with gathers inside a host wherever the count allows. It shares out the layers,
/// and each stage's portions, so that the fullest device is as empty as can be. What `options` set by hand is kept.
/// Each rank of the plan needs its host, device and capacity.
void plan_stages(const ModelConfig& config, const PlanOptions& options, int count, JobPlan& plan);

}  // namespace lockstep
