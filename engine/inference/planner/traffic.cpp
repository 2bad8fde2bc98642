#include "engine/inference/planner/traffic.h"

#include <algorithm>

#include "engine/inference/planner/rank_shard.h"

namespace lockstep {
namespace {

LinkKind slowest_link(const JobPlan& plan, Range group) {
  if (plan.spans_hosts(group)) return LinkKind::Network;
  LinkKind slowest = LinkKind::NvLink;
  for (const RankPlan& rank : std::span(plan.ranks).subspan(group.begin, group.size())) {
    const bool over_sockets = rank.device.kind == DeviceKind::Cpu || ranks_on_device(plan, rank.rank) > 1;
    slowest = std::max(slowest, over_sockets ? LinkKind::Loopback : rank.device.peer_link);
  }
  return slowest;
}

}  // namespace

std::vector<LinkPlan> plan_links(const ModelConfig& config, const JobPlan& plan, bool encrypts_gathers) {
  std::vector<LinkPlan> links;
  for (const auto& [ranks, layers] : plan.stages) {
    if (ranks.size() > 1) {
      const GatherTraffic traffic = layout_of(config, plan, ranks.begin).gather_traffic();
      links.push_back({ranks, false, slowest_link(plan, ranks), traffic.count, traffic.slot_bytes * (ranks.size() - 1),
                       plan.spans_hosts(ranks) && !encrypts_gathers});
    }
    if (layers.end == config.layers.size()) break;
    const LinkKind kind = plan.spans_hosts({ranks.begin, ranks.end + 1}) ? LinkKind::Network : LinkKind::Loopback;
    links.push_back({ranks, true, kind, 1, transfer_row_bytes(config.hidden_size)});
  }
  return links;
}

}  // namespace lockstep
