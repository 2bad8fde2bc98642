#include "engine/inference/planner/rank_shard.h"

#include <algorithm>

namespace lockstep {

std::vector<int> ratios_of(const std::vector<RankPlan>& ranks, Range group) {
  std::vector<int> ratios;
  for (int rank = group.begin; rank < group.end; ++rank) ratios.push_back(ranks[rank].shard_ratio);
  return ratios;
}

ShardLayout layout_of(const ModelConfig& config, const JobPlan& plan, int rank) {
  const RankPlan& own = plan.ranks.at(rank);
  const StagePlan& stage = plan.stages.at(own.stage);
  return {config,
          {.layers = stage.layers,
           .stage = own.stage,
           .tp_rank = rank - stage.ranks.begin,
           .fractions = split_by_ratios(ratios_of(plan.ranks, stage.ranks)),
           .quantisation = plan.engine.quantisation,
           .offloaded_layers = own.offloaded_layers},
          capacity_of(plan)};
}

Capacity capacity_of(const JobPlan& plan) {
  return {plan.type, plan.context, plan.kv_tokens, plan.max_sequences, plan.step_tokens, plan.engine.fp8_cache};
}

void set_capacity(const Capacity& capacity, JobPlan& plan) {
  plan.type = capacity.type;
  plan.context = capacity.context;
  plan.kv_tokens = capacity.kv_tokens;
  plan.max_sequences = capacity.sequences;
  plan.step_tokens = capacity.step_tokens;
}

namespace {

auto shares_device_with(const RankPlan& own) {
  return [&own](const RankPlan& other) {
    // Two names in a hostfile may lead to one machine, which only a GPU's UUID reveals.
    if (own.device.kind == DeviceKind::Cuda && !own.device.uuid.empty()) return other.device.uuid == own.device.uuid;
    return other.shares_host(own) && other.device.index == own.device.index;
  };
}

}  // namespace

int ranks_on_device(const JobPlan& plan, int rank) {
  return static_cast<int>(std::ranges::count_if(plan.ranks, shares_device_with(plan.ranks.at(rank))));
}

int first_rank_on_device(const JobPlan& plan, int rank) {
  return std::ranges::find_if(plan.ranks, shares_device_with(plan.ranks.at(rank)))->rank;
}

}  // namespace lockstep
