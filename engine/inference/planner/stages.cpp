#include "engine/inference/planner/stages.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "engine/inference/backend/footprint.h"
#include "engine/inference/model/layout.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/stage_bytes.h"

namespace lockstep {
namespace {

/// Gives each of `takers` one item, and each further item to the taker whose `load(taker, items)` is then lowest.
template <typename Load>
std::vector<int> deal(int items, int takers, Load load) {
  std::vector<int> counts(takers, 1);
  if (items <= takers) return counts;
  std::vector<decltype(load(0, 0))> next_loads;
  next_loads.reserve(takers);
  for (int taker = 0; taker < takers; ++taker) next_loads.push_back(load(taker, 2));
  for (int dealt = takers + 1; dealt <= items; ++dealt) {
    const auto best = static_cast<int>(std::ranges::min_element(next_loads) - next_loads.begin());
    ++counts[best];
    if (dealt < items) next_loads[best] = load(best, counts[best] + 1);
  }
  return counts;
}

/// The share of its device that a rank gives to weights.
struct RankLoad {
  double room = 1;
  int64_t end_bytes = 0;
  StageBytes bytes;

  double of_layers(int layers) const { return static_cast<double>(bytes.weights(layers)) / room; }
  double with(int layers) const { return static_cast<double>(end_bytes) / room + of_layers(layers); }
};

/// That of the group's rank that its layers fill the most.
RankLoad stage_load(const ModelConfig& config, const JobPlan& plan, Range group) {
  Shard shard{.layers = possible_layers(config, plan, group),
              .fractions = split_by_ratios(ratios_of(plan.ranks, group)),
              .quantisation = plan.engine.quantisation};
  std::vector<RankLoad> loads;
  for (shard.tp_rank = 0; shard.tp_rank < group.size(); ++shard.tp_rank) {
    // Free RAM changes by the second and says nothing of speed, so CPU ranks count as equal.
    const RankPlan& rank = plan.ranks[group.begin + shard.tp_rank];
    const double room = rank.device.kind == DeviceKind::Cpu ? 1 : 1 + static_cast<double>(rank.memory.capacity_bytes);
    const ShardLayout layout(config, shard, capacity_of(plan));
    loads.push_back({room, layout.end_bytes(), StageBytes(layout)});
    if (layout.ends_model() && shard.tp_rank == 0)
      loads.back().end_bytes += drafter_memory(plan, rank, layout).weight_bytes;
  }
  return *std::ranges::max_element(loads, {},
                                   [&](const RankLoad& load) { return load.of_layers(config.layers.size()); });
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
  const auto host_of = [&](int rank) { return std::tie(placements[rank].host, placements[rank].host_index); };
  std::vector<Range> hosts;
  for (int rank = 0; rank < std::ssize(placements); ++rank) {
    if (rank == 0 || host_of(rank - 1) != host_of(rank)) hosts.push_back({rank, rank});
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

void deal_layers(const ModelConfig& config, std::span<const int> most_layers, JobPlan& plan, const LayerCost& cost) {
  std::vector<RankLoad> loads;
  loads.reserve(plan.stages.size());
  for (const StagePlan& stage : plan.stages) loads.push_back(stage_load(config, plan, stage.ranks));
  const auto load = [&](int stage, int layers) {
    return std::tuple(layers > most_layers[stage], cost ? cost(stage, layers) : 0, loads[stage].with(layers));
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
