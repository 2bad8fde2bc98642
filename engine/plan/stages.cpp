#include "engine/plan/stages.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/model/tensor_table.h"

namespace lockstep {
namespace {

std::vector<Range> ranks_by_host(const std::vector<RankPlan>& ranks) {
  std::vector<Range> hosts;
  for (const RankPlan& rank : ranks) {
    if (hosts.empty() || ranks[hosts.back().begin].host != rank.host) hosts.push_back({rank.rank, rank.rank});
    ++hosts.back().end;
  }
  return hosts;
}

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

StageLoad stage_load(const ModelConfig& config, DType type, const std::vector<RankPlan>& ranks, Range group) {
  Share share{.layers = {0, 1}, .members = split_evenly(config, group.size())};
  const int ends = (group.begin == 0 ? 1 : 0) + (group.end == static_cast<int>(ranks.size()) ? 1 : 0);
  StageLoad load;
  for (share.member = 0; share.member < group.size(); ++share.member) {
    // Free RAM changes by the second and is rarely the limit, so CPU ranks count as equal.
    const RankPlan& rank = ranks[group.begin + share.member];
    const double room = rank.device.kind == DeviceKind::Cpu ? 1 : 1 + static_cast<double>(rank.memory.capacity_bytes);
    StageLoad own;
    for (const LocalTensor& tensor : tensor_table(config, type, share)) {
      const double part = static_cast<double>(tensor.bytes()) / room;
      if (tensor.key.module == Module::TokenEmbedding) own.fixed = ends * part;  // the head is as large
      if (tensor.key.module >= Module::AttentionNorm && tensor.key.module <= Module::Down) own.per_layer += part;
    }
    if (own.per_layer > load.per_layer) load = own;
  }
  return load;
}

}  // namespace

std::vector<StagePlan> plan_stages(const ModelConfig& config, DType type, const std::vector<RankPlan>& ranks,
                                   std::optional<int> count) {
  const std::vector<Range> hosts = ranks_by_host(ranks);
  const int stage_count = count.value_or(std::min(static_cast<int>(hosts.size()), config.layers));
  if (stage_count > static_cast<int>(ranks.size())) {
    throw bad_input("{} stages need as many ranks, and the job has {}.", stage_count, ranks.size());
  }
  if (stage_count > config.layers) {
    throw bad_input("{} stages need as many layers, and the model has {}.", stage_count, config.layers);
  }

  const std::vector<Range> groups = group_ranks(hosts, stage_count);
  std::vector<StageLoad> loads;
  loads.reserve(groups.size());
  for (const Range& group : groups) loads.push_back(stage_load(config, type, ranks, group));
  const std::vector<int> layer_counts = deal(config.layers, stage_count, [&](int stage, int layers) {
    return loads[stage].fixed + layers * loads[stage].per_layer;
  });

  std::vector<StagePlan> stages;
  for (int stage = 0, layer = 0; stage < stage_count; layer += layer_counts[stage++]) {
    stages.push_back({groups[stage], {layer, layer + layer_counts[stage]}});
  }
  return stages;
}

}  // namespace lockstep
