#pragma once

#include <optional>
#include <vector>

#include "engine/model/config.h"
#include "engine/plan/plan.h"

namespace lockstep {

/// Groups ranks into `count` stages, by default one for each host, and shares out the layers so that the fullest
/// device is as empty as can be. Gathers stay inside a host wherever the count allows. Each rank needs its host,
/// device and capacity.
std::vector<StagePlan> plan_stages(const ModelConfig& config, DType type, const std::vector<RankPlan>& ranks,
                                   std::optional<int> count);

}  // namespace lockstep
