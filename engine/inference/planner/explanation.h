#pragma once

#include "engine/inference/planner/search.h"

namespace lockstep {

/// Gives the plan its reasons, and a note for each default that memory has lowered.
void explain_sizes(const PlanInput& input, JobPlan& plan);

}  // namespace lockstep
