#pragma once

#include "engine/api/plan.h"
#include "engine/inference/model/layout.h"

/// Fits a job's sizes to its memory, under a split that stays as it is.
namespace lockstep {

/// Gives the plan the `wanted` sizes. If they do not fit, lowers the cache and then the context, where the options
/// leave them open, to the most that does. Where the options allow it, layers are offloaded first, for a context of up
/// to kUsefulContext. If nothing fits, the plan has a cache of one context and a misfit that says what is lacking.
void fit_sizes(const ModelConfig& config, const PlanOptions& options, const Capacity& wanted, JobPlan& plan);

/// Gives a plan that fits what throughput gains from, short of a margin, or the largest cache if the options say so.
void grow_sizes(const ModelConfig& config, const PlanOptions& options, JobPlan& plan);

}  // namespace lockstep
