#pragma once

#include <string>

#include "engine/model/config.h"
#include "engine/plan/plan.h"

namespace lockstep {

/// Counts every rank's bytes under the plan's split. If they do not fit, lowers the cache and then the context, where
/// those are defaults, to the most that does, with a note. Returns false, lowering nothing, if that is not enough.
bool fit_memory(const ModelConfig& config, const PlanOptions& options, JobPlan& plan);

/// Which rank lacks how much, and what it needs it for.
std::string describe_shortfall(const JobPlan& plan);

}  // namespace lockstep
