#include "engine/inference/planner/stages.h"

#include <algorithm>
#include <utility>

#include "engine/inference/backend/footprint.h"
#include "engine/inference/model/layout.h"
#include "engine/inference/planner/rank_shard.h"

namespace lockstep {
namespace {

/// Gives each of `takers` one item, and each further item to the taker whose `load(taker, items)` is then lowest.
template <typename Load>
std::vector<int> deal(int items, int takers, Load load) {
  std::vector<int> counts(takers, 1);
  for (int dealt = takers; dealt < items; ++dealt) {
    int best = 0;
    for (int taker = 1; taker < takers; ++taker) {
      if (load(taker, counts[taker] + 1) < load(best, counts[best] + 1)) best = taker;
    }
    ++counts[best];
  }
  return counts;
}

/// The share of its device that the fullest rank of a stage gives to weights.
struct StageLoad {
  double fixed = 0;
  double per_layer = 0;
};

StageLoad stage_load(const ModelConfig& config, const JobPlan& plan, Range group) {
  const std::vector<RankPlan>& ranks = plan.ranks;
  Shard shard{.layers = possible_layers(config, plan, group),
              .fractions = split_by_ratios(ratios_of(ranks, group)),
              .quantisation = plan.engine.quantisation};
  StageLoad load;
  for (shard.tp_rank = 0; shard.tp_rank < group.size(); ++shard.tp_rank) {
    // Free RAM changes by the second and says nothing of speed, so CPU ranks count as equal.
    const RankPlan& rank = ranks[group.begin + shard.tp_rank];
    const double room = rank.device.kind == DeviceKind::Cpu ? 1 : 1 + static_cast<double>(rank.memory.capacity_bytes);
    const ShardLayout layout(config, shard, capacity_of(plan));
    const StageLoad own{static_cast<double>(layout.end_bytes()) / room,
                        static_cast<double>(layout.largest_layer().weights()) / room};
    if (own.per_layer > load.per_layer) load = own;
  }
  return load;
}

void set_layers(std::span<const int> counts, JobPlan& plan) {
  Range layers;
  for (size_t stage = 0; stage < counts.size(); ++stage) {
    layers = plan.stages[stage].layers = {layers.end, layers.end + counts[stage]};
  }
}

}  // namespace

Range possible_layers(const ModelConfig& config, const JobPlan& plan, Range group) {
  const int begin = group.begin == 0 ? 0 : 1;
  return {begin, std::max(begin, config.layers.size() - (group.end == std::ssize(plan.ranks) ? 0 : 1))};
}

std::vector<Range> ranks_by_host(std::span<const Placement> placements) {
  std::vector<Range> hosts;
  for (int rank = 0; rank < std::ssize(placements); ++rank) {
    if (hosts.empty() || placements[hosts.back().begin].host != placements[rank].host) hosts.push_back({rank, rank});
    ++hosts.back().end;
  }
  return hosts;
}

std::vector<Range> group_ranks(std::span<const Placement> placements, int count) {
  const std::vector<Range> hosts = ranks_by_host(placements);
  const int host_count = static_cast<int>(hosts.size());
  std::vector<Range> groups;
  if (count <= host_count) {
    for (int i = 0; i < count; ++i) {
      groups.push_back({hosts[i * host_count / count].begin, hosts[(i + 1) * host_count / count - 1].end});
    }
    return groups;
  }
  const std::vector<int> stages_on =
      deal(count, host_count, [&](int host, int stages) { return static_cast<double>(stages) / hosts[host].size(); });
  for (int host = 0; host < host_count; ++host) {
    const auto boundary = [&](int i) { return hosts[host].begin + ceil_div(i * hosts[host].size(), stages_on[host]); };
    for (int i = 0; i < stages_on[host]; ++i) groups.push_back({boundary(i), boundary(i + 1)});
  }
  return groups;
}

std::vector<Range> groups_by_hand(std::span<const StageChoice> split) {
  std::vector<Range> groups;
  for (const StageChoice& stage : split) {
    groups.push_back(Range{0, stage.ranks}.shifted(groups.empty() ? 0 : groups.back().end));
  }
  return groups;
}

// Slices are padded to the widest in a gather, so cards that are nearly alike are best split evenly.
std::vector<int> usual_ratios(const PlanOptions& options, const std::vector<RankPlan>& ranks, Range group) {
  constexpr double kNearlyAlike = 1.1;
  constexpr int64_t kUnitBytes = 64 << 20;
  if (!options.shard_ratios.empty())
    return {options.shard_ratios.begin() + group.begin, options.shard_ratios.begin() + group.end};
  const std::span stage = std::span(ranks).subspan(group.begin, group.size());
  const auto capacity = [](const RankPlan& rank) { return rank.memory.capacity_bytes; };
  const auto least = static_cast<double>(capacity(*std::ranges::min_element(stage, {}, capacity)));
  const auto most = static_cast<double>(capacity(*std::ranges::max_element(stage, {}, capacity)));
  std::vector<int> ratios(stage.size(), 1);
  if (stage.front().device.kind == DeviceKind::Cpu || most <= kNearlyAlike * least) return ratios;
  std::ranges::transform(stage, ratios.begin(), [&](const RankPlan& rank) {
    const int64_t room = capacity(rank) - footprint::overhead_bytes(DeviceKind::Cuda, true);
    return static_cast<int>(std::clamp<int64_t>(room / kUnitBytes, 0, 1 << 20)) + 1;
  });
  return ratios;
}

void set_ratios(std::span<const int> ratios, Range group, JobPlan& plan) {
  for (int tp_rank = 0; tp_rank < group.size(); ++tp_rank)
    plan.ranks[group.begin + tp_rank].shard_ratio = ratios[tp_rank];
}

void deal_layers(const ModelConfig& config, std::span<const int> most_layers, JobPlan& plan) {
  std::vector<StageLoad> loads;
  loads.reserve(plan.stages.size());
  for (const StagePlan& stage : plan.stages) loads.push_back(stage_load(config, plan, stage.ranks));
  const auto load = [&](int stage, int layers) {
    return std::pair(layers > most_layers[stage], loads[stage].fixed + layers * loads[stage].per_layer);
  };
  set_layers(deal(config.layers.size(), static_cast<int>(loads.size()), load), plan);
}

void split_model(const ModelConfig& config, const PlanOptions& options, std::span<const Range> groups, JobPlan& plan) {
  for (const Range& group : groups) {
    for (int rank = group.begin; rank < group.end; ++rank)
      plan.ranks[rank].stage = static_cast<int>(plan.stages.size());
    set_ratios(usual_ratios(options, plan.ranks, group), group, plan);
    plan.stages.push_back({group});
  }
  if (options.split.empty()) {
    return deal_layers(config, std::vector(groups.size(), ShardLayout(config).max_stage_layers()), plan);
  }
  std::vector<int> counts;
  for (const StageChoice& stage : options.split) counts.push_back(stage.layers);
  set_layers(counts, plan);
}

}  // namespace lockstep
