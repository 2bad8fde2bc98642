#include "engine/plan/stages.h"

#include <algorithm>

#include "engine/backend/footprint.h"
#include "engine/base/error.h"
#include "engine/model/tensor_table.h"
#include "engine/plan/rank_share.h"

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

std::vector<Range> group_ranks(const std::vector<Range>& hosts, int count) {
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

/// The share of its device that the fullest rank of a stage gives to weights.
struct StageLoad {
  double fixed = 0;
  double per_layer = 0;
};

StageLoad stage_load(const ModelConfig& config, const JobPlan& plan, Range group) {
  const std::vector<RankPlan>& ranks = plan.ranks;
  Share share{.layers = {0, 1},
              .members = split_by_portions(config, portions_of(ranks, group)),
              .int8_weights = plan.engine.int8_weights};
  const int ends = (group.begin == 0 ? 1 : 0) + (group.end == static_cast<int>(ranks.size()) ? 1 : 0);
  StageLoad load;
  for (share.member = 0; share.member < group.size(); ++share.member) {
    // Free RAM changes by the second and is rarely the limit, so CPU ranks count as equal.
    const RankPlan& rank = ranks[group.begin + share.member];
    const double room = rank.device.kind == DeviceKind::Cpu ? 1 : 1 + static_cast<double>(rank.memory.capacity_bytes);
    StageLoad own;
    for (const LocalTensor& tensor : tensor_table(config, plan.type, share)) {
      const double part = static_cast<double>(tensor.bytes()) / room;
      if (tensor.key.module == Module::TokenEmbedding) own.fixed = ends * part;  // the head is as large
      if (tensor.key.is_in_layer()) own.per_layer += part;
    }
    if (own.per_layer > load.per_layer) load = own;
  }
  return load;
}

std::vector<StagePlan> stages_by_hand(const ModelConfig& config, const std::vector<StageChoice>& split, int ranks) {
  std::vector<StagePlan> stages;
  StagePlan last;
  for (const StageChoice& choice : split) {
    if (choice.ranks < 1 || choice.layers < 1 || choice.ranks > ranks || choice.layers > config.layers) {
      throw bad_input("Each stage of --split needs 1 to {} ranks and 1 to {} layers.", ranks, config.layers);
    }
    last = stages.emplace_back(
        StagePlan{Range{0, choice.ranks}.shifted(last.ranks.end), Range{0, choice.layers}.shifted(last.layers.end)});
  }
  if (last.ranks.end != ranks || last.layers.end != config.layers) {
    throw bad_input("--split adds up to {} ranks and {} layers, but the job has {} ranks and the model {} layers.",
                    last.ranks.end, last.layers.end, ranks, config.layers);
  }
  return stages;
}

// Slices are padded to the widest in a gather, so cards that are nearly alike are best split evenly.
void portion_by_capacity(std::span<RankPlan> stage) {
  constexpr double kNearlyAlike = 1.1;
  constexpr int64_t kUnitBytes = 64 << 20;
  const auto capacity = [](const RankPlan& rank) { return rank.memory.capacity_bytes; };
  const auto least = static_cast<double>(capacity(*std::ranges::min_element(stage, {}, capacity)));
  const auto most = static_cast<double>(capacity(*std::ranges::max_element(stage, {}, capacity)));
  if (stage.front().device.kind == DeviceKind::Cpu || most <= kNearlyAlike * least) return;
  for (RankPlan& rank : stage) {
    const int64_t room = capacity(rank) - footprint::overhead_bytes(DeviceKind::Cuda, true);
    rank.portion = static_cast<int>(std::clamp<int64_t>(room / kUnitBytes, 0, 1 << 20)) + 1;
  }
}

void deal_layers(const ModelConfig& config, JobPlan& plan) {
  std::vector<StageLoad> loads;
  loads.reserve(plan.stages.size());
  for (const StagePlan& stage : plan.stages) loads.push_back(stage_load(config, plan, stage.ranks));
  const std::vector<int> counts = deal(config.layers, static_cast<int>(loads.size()), [&](int stage, int layers) {
    return loads[stage].fixed + layers * loads[stage].per_layer;
  });
  Range layers;
  for (size_t stage = 0; stage < counts.size(); ++stage) {
    layers = plan.stages[stage].layers = {layers.end, layers.end + counts[stage]};
  }
}

}  // namespace

std::vector<Range> ranks_by_host(const std::vector<RankPlan>& ranks) {
  std::vector<Range> hosts;
  for (const RankPlan& rank : ranks) {
    if (hosts.empty() || ranks[hosts.back().begin].host != rank.host) hosts.push_back({rank.rank, rank.rank});
    ++hosts.back().end;
  }
  return hosts;
}

void plan_stages(const ModelConfig& config, const PlanOptions& options, int count, JobPlan& plan) {
  const int ranks = static_cast<int>(plan.ranks.size());
  if (!options.split.empty()) {
    plan.stages = stages_by_hand(config, options.split, ranks);
  } else if (count > ranks) {
    throw bad_input("{} stages need as many ranks, and the job has {}.", count, ranks);
  } else if (count > config.layers) {
    throw bad_input("{} stages need as many layers, and the model has {}.", count, config.layers);
  } else {
    for (const Range& group : group_ranks(ranks_by_host(plan.ranks), count)) plan.stages.push_back({group});
  }

  for (size_t index = 0; index < plan.stages.size(); ++index) {
    const Range group = plan.stages[index].ranks;
    const std::span stage = std::span(plan.ranks).subspan(group.begin, group.size());
    portion_by_capacity(stage);
    for (RankPlan& rank : stage) {
      rank.stage = static_cast<int>(index);
      if (!options.portions.empty()) rank.portion = options.portions[rank.rank];
    }
  }
  if (options.split.empty()) deal_layers(config, plan);
}

}  // namespace lockstep
