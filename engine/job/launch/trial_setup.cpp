#include "engine/job/launch/trial_setup.h"

#include <algorithm>

#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/stages.h"

namespace lockstep {
namespace {

/// Whether some stage has two GPUs of one host.
bool may_use_peer_copies(const JobPlan& trial) {
  return std::ranges::any_of(trial.ranks, [&](const RankPlan& one) {
    return std::ranges::any_of(trial.ranks, [&](const RankPlan& other) {
      return other.stage == one.stage && other.shares_host(one) && other.device.uuid != one.device.uuid;
    });
  });
}

std::vector<NcclFeature> features_in_use(Launch& launch, const JobPlan& trial) {
  std::vector<NcclFeature> features;
  if (!uses_gpus(trial)) return features;
  const std::vector<RdmaHost> together = rdma_hosts(launch, trial);
  if (std::ranges::any_of(together, [](const RdmaHost& host) { return !host.facts->rdma_ports.empty(); }))
    features.push_back(kRdma);
  if (may_use_peer_copies(trial)) features.insert(features.end(), {kPeerCopies, kCuMemHost});
  std::erase_if(features, [&](const NcclFeature& feature) { return launch.does_without(feature); });
  return features;
}

}  // namespace

JobPlan plan_trial(const Launch& launch, const std::optional<JobPlan>& plan) {
  const std::vector<Placement> placements = launch.placements();
  std::vector<Range> groups;
  if (plan && plan->has_stage_across_hosts()) {
    for (const StagePlan& stage : plan->stages) groups.push_back(stage.ranks);
  } else if (!plan && launch.asks_for_stage_across_hosts()) {
    groups = {{0, static_cast<int>(placements.size())}};
  } else {
    groups = ranks_by_host(placements);
  }
  // Where a job needs no NCCL, its hosts may have none.
  const int widest = placements.empty() || placements.front().device.kind == DeviceKind::Cpu || launch.needs_nccl()
                         ? kMaxStageGpus
                         : 1;
  JobPlan trial;
  for (const Range group : groups) {
    for (int first = group.begin; first < group.end; first += widest) {
      const Range ranks = trial.stages.emplace_back(StagePlan{{first, std::min(first + widest, group.end)}}).ranks;
      for (int rank = ranks.begin; rank < ranks.end; ++rank) {
        trial.ranks.push_back({.rank = rank,
                               .host = placements[rank].host,
                               .device = placements[rank].device,
                               .stage = static_cast<int>(trial.stages.size()) - 1,
                               .host_index = placements[rank].host_index});
      }
    }
  }
  return trial;
}

std::vector<RdmaHost> rdma_hosts(Launch& launch, const JobPlan& trial) {
  std::vector<RdmaHost> hosts;
  if (!uses_gpus(trial) || launch.nccl_encrypts()) return hosts;
  for (const size_t host : launch.members()) {
    if (launch.gathers_across_hosts(trial, host)) {
      hosts.push_back({launch.hosts()[host].name, &launch.findings(host).inspection.value().facts});
    }
  }
  return hosts;
}

std::optional<TrialSetup> set_up_trial(Launch& launch, const JobPlan& trial, TrialTasks tasks) {
  const bool is_check = launch.order().goal == LaunchGoal::Check;
  TrialSetup setup{launch.assign_ranks(trial), features_in_use(launch, trial)};
  const bool may_break =
      std::ranges::count(setup.dispensable, kPeerCopies) > 0 || (uses_gpus(trial) && trial.has_stage_across_hosts());
  if (!is_check && !tasks.measures && !may_break) return std::nullopt;
  for (StartRanks& order : setup.orders) {
    for (RankSpec& spec : order.ranks) {
      spec.trial = tasks;
      spec.drill.reset();
    }
    if (is_check) order.environment.push_back({"NCCL_DEBUG", "INFO"});  // It names the transport.
  }
  return setup;
}

}  // namespace lockstep
