#pragma once

#include "engine/api/plan.h"
#include "engine/inference/model/layout.h"

namespace lockstep {

/// A plan in the model's terms. The planner counts bytes from these, and a rank allocates from them.
ShardLayout layout_of(const ModelConfig& config, const JobPlan& plan, int rank);
Capacity capacity_of(const JobPlan& plan);
void set_capacity(const Capacity& capacity, JobPlan& plan);
std::vector<int> ratios_of(const std::vector<RankPlan>& ranks, Range group);

inline bool uses_gpus(const JobPlan& plan) { return plan.ranks.front().device.kind == DeviceKind::Cuda; }

/// How many ranks of the job, this one included, use its device.
int ranks_on_device(const JobPlan& plan, int rank);
int first_rank_on_device(const JobPlan& plan, int rank);

}  // namespace lockstep
