#pragma once

#include <optional>
#include <vector>

#include "engine/job/launch/launch.h"

namespace lockstep {

/// What a GatherTrial starts with.
struct TrialSetup {
  std::vector<StartRanks> orders;
  std::vector<NcclFeature> dispensable;
};

/// The ranks of a trial, without layers. Each host is a stage, unless the job has one across hosts: by its `plan` or,
/// where there is none, by the user's options.
JobPlan plan_trial(const Launch& launch, const std::optional<JobPlan>& plan);

/// The hosts between which NCCL may choose RDMA.
std::vector<RdmaHost> rdma_hosts(Launch& launch, const JobPlan& trial);

/// Nothing if there are no tasks, and NCCL will take no way that is known to break. A check always gets one.
std::optional<TrialSetup> set_up_trial(Launch& launch, const JobPlan& trial, TrialTasks tasks);

}  // namespace lockstep
