#pragma once

#include <optional>

#include "engine/api/plan.h"
#include "engine/inference/model/config.h"

namespace lockstep {

/// The stages of `plan`, with shares and layers that follow the devices' speeds, as far as each still has room for a
/// cache of `kv_tokens`. For latency, the fastest stages take all the layers that they hold. For throughput, all stages
/// take equally long for a step of the job that `sized` plans. The result's memory is still to be counted.
std::optional<JobPlan> balance_by_speed(const ModelConfig& config, const PlanOptions& options, JobPlan plan,
                                        const JobPlan& sized, int kv_tokens);

}  // namespace lockstep
