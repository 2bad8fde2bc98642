#pragma once

#include <optional>
#include <string>

#include "engine/inference/planner/search.h"

/// What a user could change. Every remedy has been planned, and fits.
namespace lockstep {

/// For a plan that does not fit.
std::string suggest_remedies(const PlanInput& input, const JobPlan& plan);

/// For a plan whose context was lowered: what would give a longer one on the same devices, if anything.
std::optional<std::string> suggest_longer_context(const PlanInput& input, const JobPlan& plan);

}  // namespace lockstep
