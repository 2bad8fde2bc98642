#pragma once

#include <optional>
#include <string>

#include "engine/model/config.h"
#include "engine/plan/plan.h"

namespace lockstep {

/// Why the plan's ranks could not run it with any amount of memory, or nothing.
std::optional<std::string> exceeded_limit(const ModelConfig& config, const JobPlan& plan);

}  // namespace lockstep
