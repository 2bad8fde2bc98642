#include "engine/inference/planner/memory.h"

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "engine/api/request_memory.h"
#include "engine/base/units.h"
#include "engine/inference/backend/footprint.h"
#include "engine/inference/model/workspace.h"
#include "engine/inference/planner/draft_shard.h"
#include "engine/inference/planner/rank_shard.h"

namespace lockstep {
namespace {

/// A launch shares a host's cores among its ranks, and gives fewer where two hosts are one machine.
int most_threads(const JobPlan& plan, const RankPlan& rank) {
  return rank.device.cores > 1 ? std::max(1, rank.device.cores / ranks_on_device(plan, rank.rank)) : 1;
}

/// Nothing if every host that told its free RAM can hold its ranks' offloaded layers.
std::optional<std::string> host_shortfall(const JobPlan& plan) {
  for (const RankPlan& rank : plan.ranks) {
    if (rank.memory.host_bytes == 0 || rank.device.host_free_bytes == 0) continue;
    int64_t pinned_bytes = 0;
    int64_t process_bytes = 0;
    for (const RankPlan& other : plan.ranks) {
      if (other.host != rank.host) continue;
      pinned_bytes += other.memory.host_bytes;
      process_bytes += kHostOverheadBytes;
    }
    const int64_t excess_bytes = pinned_bytes + process_bytes - rank.device.host_free_bytes;
    if (excess_bytes <= 0) continue;
    return fmt::format("{} needs {} of RAM for offloaded layers and {} for its ranks, and has {} free: {} too much.",
                       rank.host, format_bytes(pinned_bytes), format_bytes(process_bytes),
                       format_bytes(rank.device.host_free_bytes), format_bytes(excess_bytes));
  }
  return std::nullopt;
}

}  // namespace

int64_t workspace_bytes(const JobPlan& plan, const RankPlan& rank, const ShardLayout& layout) {
  const WorkLimits limits = layout.work_limits();
  const bool holds_links = rank.device.kind == DeviceKind::Cpu && layout.shard().tp_rank == 0;
  const int neighbours = (layout.starts_model() ? 0 : 1) + (layout.ends_model() ? 0 : 1);
  return Workspace(layout, nullptr).bytes() +
         footprint::scratch_bytes(rank.device.kind, limits, most_threads(plan, rank)) +
         (holds_links ? footprint::stage_link_bytes(limits, neighbours) : 0);
}

int64_t overhead_bytes(const JobPlan& plan, const RankPlan& rank, int led_stages) {
  const bool holds_requests = led_stages > 0 && rank.device.kind == DeviceKind::Cpu;
  return footprint::overhead_bytes(rank.device.kind, plan.ranks.size() > 1) +
         (holds_requests ? leader_request_bytes(plan, led_stages) : 0);
}

MemoryPlan drafter_memory(const JobPlan& plan, const RankPlan& leader, const ShardLayout& layout) {
  const ModelConfig* drafter = layout.config().drafter.get();
  if (drafter == nullptr) return {};
  constexpr int64_t kBackendBytes = int64_t{32} << 20;  // An allowance for its graphs, threads and page tables.
  const ShardLayout own = draft_layout(*drafter, layout);
  return {own.weight_bytes().on_device(), own.cache_bytes(),
          workspace_bytes(plan, leader, own) + hidden_state_ring(*drafter, layout).bytes(), kBackendBytes};
}

void count_weights(const ModelConfig& config, JobPlan& plan) {
  for (RankPlan& rank : plan.ranks) {
    const ShardLayout layout = layout_of(config, plan, rank.rank);
    const WeightBytes bytes = layout.weight_bytes();
    rank.memory.weight_bytes = bytes.on_device();
    if (rank.rank == plan.leader()) rank.memory.weight_bytes += drafter_memory(plan, rank, layout).weight_bytes;
    rank.memory.host_bytes = bytes.host;
    rank.decode_bytes = layout.decode_bytes();
    rank.reads = layout.step_reads();
    rank.work = layout.row_work();
  }
}

void resize(const ModelConfig& config, const Capacity& sizes, JobPlan& plan) {
  set_capacity(sizes, plan);
  for (RankPlan& rank : plan.ranks) {
    const ShardLayout layout = layout_of(config, plan, rank.rank);
    const bool leads = rank.rank == plan.leader();
    const MemoryPlan drafter = leads ? drafter_memory(plan, rank, layout) : MemoryPlan{};
    rank.memory.kv_bytes = layout.cache_bytes() + drafter.kv_bytes;
    rank.memory.workspace_bytes = workspace_bytes(plan, rank, layout) + drafter.workspace_bytes;
    rank.memory.overhead_bytes =
        overhead_bytes(plan, rank, leads ? static_cast<int>(plan.stages.size()) : 0) + drafter.overhead_bytes;
  }
}

void offload_layers(const ModelConfig& config, std::span<const int> most_layers, JobPlan& plan) {
  for (RankPlan& rank : plan.ranks) {
    const ShardLayout layout = layout_of(config, plan, rank.rank);
    const int64_t layer_bytes = layout.largest_layer().matrices;
    const int64_t excess_bytes = rank.memory.total_bytes() - rank.memory.capacity_bytes;
    const int most = std::min(most_layers[rank.rank], layout.shard().layers.size());
    // The first layers to leave only make room for the slots.
    const int slots = layout.largest_layer().has_experts ? 0 : kFetchSlots;
    if (excess_bytes <= 0 || layer_bytes == 0 || most <= slots) continue;
    const int64_t needed = std::max(rank.offloaded_layers, slots) + ceil_div(excess_bytes, layer_bytes);
    rank.offloaded_layers = static_cast<int>(std::min<int64_t>(needed, most));
    // That is enough unless some layers are smaller than the largest.
    const auto weight_bytes = [&] { return layout_of(config, plan, rank.rank).weight_bytes().on_device(); };
    const int64_t most_bytes = layout.weight_bytes().on_device() - excess_bytes;
    while (rank.offloaded_layers < most && weight_bytes() > most_bytes) ++rank.offloaded_layers;
  }
  count_weights(config, plan);
}

bool fits_devices(const JobPlan& plan) {
  const MemoryPlan& tightest = tightest_rank(plan).memory;
  return tightest.total_bytes() <= tightest.capacity_bytes;
}

bool fits(const JobPlan& plan) { return fits_devices(plan) && !host_shortfall(plan); }

const RankPlan& tightest_rank(const JobPlan& plan) {
  return *std::ranges::min_element(
      plan.ranks, {}, [](const RankPlan& rank) { return rank.memory.capacity_bytes - rank.memory.total_bytes(); });
}

std::string describe_rank(const RankPlan& rank) {
  return fmt::format("{} ({}, {})", rank.rank, rank.host, label(rank.device));
}

int64_t offloaded_bytes(const JobPlan& plan) {
  int64_t bytes = 0;
  for (const RankPlan& rank : plan.ranks) bytes += rank.memory.host_bytes;
  return bytes;
}

std::string describe_shortfall(const JobPlan& plan) {
  if (const std::optional<std::string> shortfall = host_shortfall(plan)) return *shortfall;
  const RankPlan& rank = tightest_rank(plan);
  const MemoryPlan& memory = rank.memory;
  return fmt::format(
      "Rank {} needs {} and may use {}: {} too much. That is {} of weights, {} of KV cache, {} of workspace and {} of "
      "overhead.",
      describe_rank(rank), format_bytes(memory.total_bytes()), format_bytes(memory.capacity_bytes),
      format_bytes(memory.total_bytes() - memory.capacity_bytes), format_bytes(memory.weight_bytes),
      format_bytes(memory.kv_bytes), format_bytes(memory.workspace_bytes), format_bytes(memory.overhead_bytes));
}

}  // namespace lockstep
