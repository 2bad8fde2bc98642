#pragma once

#include <string>

#include "engine/model/config.h"
#include "engine/plan/plan.h"

namespace lockstep {

/// Counts every rank's bytes under the plan's split. If they do not fit, lowers the cache and then the context, where
/// those are defaults, to the most that does, with a note. Where the options allow it, layers are offloaded before the
/// context is lowered. Returns false if that is not enough for a device, or too much for a host.
bool fit_memory(const ModelConfig& config, const PlanOptions& options, JobPlan& plan);

/// Whether every rank is within its device, and every host within its RAM.
bool fits(const JobPlan& plan);

/// Which rank or host lacks how much, and what it needs it for.
std::string describe_shortfall(const JobPlan& plan);

/// The pinned memory of all ranks together.
int64_t offloaded_bytes(const JobPlan& plan);

}  // namespace lockstep
