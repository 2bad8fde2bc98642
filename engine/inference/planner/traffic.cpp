#include "engine/inference/planner/traffic.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "engine/inference/planner/rank_shard.h"

namespace lockstep {
namespace {

struct LinkModel {
  double bytes_per_second;
  double hop_seconds;  // A ring passes each slot over all ranks but one.
};

// In the order of LinkKind. Round figures for ordinary hardware, not measurements.
constexpr std::array<LinkModel, 5> kLinks{{
    {100e9, 3e-6},  // NVLink
    {10e9, 6e-6},   // PCIe
    {5e9, 15e-6},   // host memory
    {2e9, 50e-6},   // loopback
    {1e9, 100e-6},  // network
}};

constexpr double kUsualGpuBytesPerSecond = 900e9;
constexpr double kUsualCpuBytesPerSecond = 20e9;
constexpr double kUsualFetchBytesPerSecond = 24e9;  // PCIe 4.0 × 16
constexpr double kAchievedShare = 0.8;

LinkKind slowest_link(const JobPlan& plan, std::span<const RankPlan> ranks) {
  LinkKind slowest = LinkKind::NvLink;
  for (const RankPlan& rank : ranks) {
    const bool over_sockets = rank.device.kind == DeviceKind::Cpu || ranks_on_device(plan, rank.rank) > 1;
    const LinkKind own = over_sockets ? LinkKind::Loopback : rank.device.peer_link;
    slowest = std::max(slowest, rank.host == ranks.front().host ? own : LinkKind::Network);
  }
  return slowest;
}

LinkPlan plan_gathers(const ModelConfig& config, const JobPlan& plan, const StagePlan& stage) {
  const GatherTraffic traffic = layout_of(config, plan, stage.ranks.begin).gather_traffic();
  return {stage.ranks, false, slowest_link(plan, std::span(plan.ranks).subspan(stage.ranks.begin, stage.ranks.size())),
          traffic.count, traffic.slot_bytes * (stage.ranks.size() - 1)};
}

}  // namespace

std::vector<LinkPlan> plan_links(const ModelConfig& config, const JobPlan& plan) {
  std::vector<LinkPlan> links;
  for (const StagePlan& stage : plan.stages) {
    if (stage.ranks.size() > 1) links.push_back(plan_gathers(config, plan, stage));
    if (stage.layers.end == config.layers.size()) break;
    const std::array ends{plan.ranks[stage.ranks.begin], plan.ranks[stage.ranks.end]};
    links.push_back({stage.ranks, true, slowest_link(plan, ends), 1, transfer_row_bytes(config.hidden_size)});
  }
  return links;
}

double estimate_tokens_per_second(const JobPlan& plan) {
  double seconds = 0;
  for (const StagePlan& stage : plan.stages) {
    double slowest = 0;
    for (const RankPlan& rank : std::span(plan.ranks).subspan(stage.ranks.begin, stage.ranks.size())) {
      const double usual = rank.device.kind == DeviceKind::Cuda ? kUsualGpuBytesPerSecond : kUsualCpuBytesPerSecond;
      const double peak = rank.device.memory_bytes_per_second > 0 ? rank.device.memory_bytes_per_second : usual;
      const int sharers = std::min(ranks_on_device(plan, rank.rank), stage.ranks.size());
      slowest = std::max(
          {slowest, static_cast<double>((rank.decode_bytes + rank.cache_read(0)) * sharers) / (kAchievedShare * peak),
           static_cast<double>(rank.reads.fetched_bytes * sharers) / kUsualFetchBytesPerSecond});
    }
    seconds += slowest;
  }
  for (const LinkPlan& link : plan.links) {
    const LinkModel& model = kLinks.at(static_cast<size_t>(link.kind));
    const int hops = link.is_stage_transfer ? 1 : link.ranks.size() - 1;
    seconds += link.transfers_per_token * hops * model.hop_seconds +
               static_cast<double>(link.bytes_per_token) / model.bytes_per_second;
  }
  return 1 / seconds;
}

std::string describe_speed(const JobPlan& plan) {
  const double speed = plan.estimated_tokens_per_second;
  return fmt::format("about {:.{}f} tokens a second", speed, speed < 1 ? 2 : speed < 10 ? 1 : 0);
}

}  // namespace lockstep
