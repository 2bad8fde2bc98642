#pragma once

#include <vector>

#include "engine/api/plan.h"
#include "engine/inference/model/config.h"

namespace lockstep {

/// What crosses each link for one token: the gathers of each stage of several ranks, and each transfer between stages.
std::vector<LinkPlan> plan_links(const ModelConfig& config, const JobPlan& plan, bool encrypts_gathers);

}  // namespace lockstep
