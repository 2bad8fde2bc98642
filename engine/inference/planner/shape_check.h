#pragma once

#include <optional>
#include <string>

#include "engine/api/plan.h"
#include "engine/inference/model/config.h"

namespace lockstep {

/// Why the plan's ranks could not run it with any amount of memory, or nothing.
std::optional<std::string> exceeded_limit(const ModelConfig& config, const JobPlan& plan);

}  // namespace lockstep
