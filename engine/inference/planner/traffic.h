#pragma once

#include <string>
#include <vector>

#include "engine/api/plan.h"
#include "engine/inference/model/config.h"

/// What crosses each link for one token, and a model of how long that takes. docs/memory.md states the model.
namespace lockstep {

/// The gathers of each stage of several ranks, and each transfer between stages.
std::vector<LinkPlan> plan_links(const ModelConfig& config, const JobPlan& plan);

/// For one sequence with a short context. Needs the plan's links and each rank's `decode_bytes` and memory.
double estimate_tokens_per_second(const JobPlan& plan);

/// "about 21 tokens a second", with decimals where it is slow.
std::string describe_speed(const JobPlan& plan);

}  // namespace lockstep
