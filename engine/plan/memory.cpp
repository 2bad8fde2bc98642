#include "engine/plan/memory.h"

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "engine/backend/footprint.h"
#include "engine/base/units.h"
#include "engine/model/tensor_table.h"
#include "engine/plan/rank_share.h"

namespace lockstep {
namespace {

constexpr int kShortestUsefulContext = 128;

/// What a GPU's rank needs of its host's RAM besides offloaded layers: the driver, libraries and loading.
constexpr int64_t kHostOverheadBytes = int64_t{1} << 30;

void count_weights(const ModelConfig& config, JobPlan& plan) {
  for (RankPlan& rank : plan.ranks) {
    const Share share = share_of(config, plan, rank.rank);
    const std::vector<LocalTensor> table = tensor_table(config, plan.type, share);
    const WeightBytes bytes = count_bytes(table);
    rank.memory.weight_bytes = bytes.on_device();
    rank.memory.host_bytes = bytes.host;
    rank.decode_bytes = 0;
    for (const LocalTensor& tensor : table) {
      const Module module = tensor.key.module;
      const bool makes_logits = share.ends_model(config) && module == head_module(config, share);
      const bool only_looked_up = module == Module::TokenEmbedding || module == Module::PositionEmbedding;
      if (makes_logits || !only_looked_up) rank.decode_bytes += tensor.bytes();
    }
  }
}

/// A launch shares a host's cores among its ranks, and gives fewer where two hosts are one machine.
int most_threads(const JobPlan& plan, const RankPlan& rank) {
  return rank.device.cores > 1 ? std::max(1, rank.device.cores / ranks_on_device(plan, rank.rank)) : 1;
}

/// Counts what depends on context and cache, and says whether every rank fits.
bool count_buffers(const ModelConfig& config, JobPlan& plan) {
  const Capacity capacity = capacity_of(plan);
  bool all_fit = true;
  for (RankPlan& rank : plan.ranks) {
    const Share share = share_of(config, plan, rank.rank);
    MemoryPlan& memory = rank.memory;
    memory.kv_bytes = share.layers.size() * layer_cache_bytes(config, share, capacity);
    const WorkLimits limits = work_limits(config, share, capacity);
    memory.workspace_bytes = Workspace(config, share, capacity, nullptr).bytes +
                             footprint::scratch_bytes(rank.device.kind, limits, most_threads(plan, rank));
    memory.overhead_bytes = footprint::overhead_bytes(rank.device.kind, plan.ranks.size() > 1);
    all_fit = all_fit && memory.total_bytes() <= memory.capacity_bytes;
  }
  return all_fit;
}

const RankPlan& tightest_rank(const JobPlan& plan) {
  return *std::ranges::min_element(
      plan.ranks, {}, [](const RankPlan& rank) { return rank.memory.capacity_bytes - rank.memory.total_bytes(); });
}

std::string name_of(const RankPlan& rank) {
  return fmt::format("{} ({}, {})", rank.rank, rank.host, label(rank.device));
}

/// Lowers the cache and then the context, where they are defaults, to the most that fits. Changes nothing if nothing
/// would fit.
void lower_defaults(const ModelConfig& config, const PlanOptions& options, JobPlan& plan) {
  JobPlan trial = plan;
  const auto fits_with = [&](int pages) {
    trial.kv_tokens = options.kv_tokens.value_or(pages * kPageTokens);
    trial.context = options.context.value_or(std::min(plan.context, pages * kPageTokens));
    return count_buffers(config, trial);
  };
  int fitting = ceil_div(options.context.value_or(std::min(plan.context, kShortestUsefulContext)), kPageTokens);
  int too_many = ceil_div(std::max(plan.kv_tokens, plan.context), kPageTokens);
  if (!fits_with(fitting)) return;
  while (too_many - fitting > 1) {
    const int middle = (fitting + too_many) / 2;
    (fits_with(middle) ? fitting : too_many) = middle;
  }
  fits_with(fitting);

  const auto note = [&](std::string_view what, int wanted, int got) {
    if (got == wanted) return;
    trial.notes.push_back(fmt::format("The {} was lowered from {} to {} tokens to fit rank {}.", what,
                                      format_count(wanted), format_count(got), name_of(tightest_rank(trial))));
  };
  note("KV cache", plan.kv_tokens, trial.kv_tokens);
  note("context", plan.context, trial.context);
  plan = std::move(trial);
}

/// Gives each rank the fewest offloaded layers that leave room for one whole context, or all if none do. Each costs
/// time at every step, so a default cache gets only what is left over.
void offload_layers(const ModelConfig& config, const PlanOptions& options, JobPlan& plan) {
  JobPlan least = plan;
  least.kv_tokens = options.kv_tokens.value_or(plan.context);
  count_buffers(config, least);
  for (const RankPlan& rank : least.ranks) {
    const Share share = share_of(config, plan, rank.rank);
    const int64_t layer_bytes = count_bytes(tensor_table(config, plan.type, share)).layer;
    const int64_t excess_bytes = rank.memory.total_bytes() - rank.memory.capacity_bytes;
    // The first layers to leave only make room for the slots.
    if (excess_bytes <= 0 || layer_bytes == 0 || share.layers.size() <= kFetchSlots) continue;
    plan.ranks[rank.rank].offloaded_layers =
        static_cast<int>(std::min<int64_t>(kFetchSlots + ceil_div(excess_bytes, layer_bytes), share.layers.size()));
  }
  count_weights(config, plan);
}

/// Nothing if every host that told its free RAM can hold its ranks' offloaded layers.
std::optional<std::string> host_shortfall(const JobPlan& plan) {
  for (const RankPlan& rank : plan.ranks) {
    if (rank.memory.host_bytes == 0 || rank.device.host_free_bytes == 0) continue;
    int64_t pinned_bytes = 0;
    int64_t overhead_bytes = 0;
    for (const RankPlan& other : plan.ranks) {
      if (other.host != rank.host) continue;
      pinned_bytes += other.memory.host_bytes;
      overhead_bytes += kHostOverheadBytes;
    }
    const int64_t excess_bytes = pinned_bytes + overhead_bytes - rank.device.host_free_bytes;
    if (excess_bytes <= 0) continue;
    return fmt::format("{} needs {} of RAM for offloaded layers and {} for its ranks, and has {} free: {} too much.",
                       rank.host, format_bytes(pinned_bytes), format_bytes(overhead_bytes),
                       format_bytes(rank.device.host_free_bytes), format_bytes(excess_bytes));
  }
  return std::nullopt;
}

}  // namespace

bool fit_memory(const ModelConfig& config, const PlanOptions& options, JobPlan& plan) {
  const bool on_gpus = plan.ranks.front().device.kind == DeviceKind::Cuda;
  if (options.offload && !on_gpus) plan.notes.emplace_back("--offload has no effect on CPU ranks.");
  count_weights(config, plan);
  if (count_buffers(config, plan)) return true;
  if (options.offload && on_gpus) offload_layers(config, options, plan);
  if (!count_buffers(config, plan)) lower_defaults(config, options, plan);
  return fits(plan);
}

bool fits(const JobPlan& plan) {
  const MemoryPlan& tightest = tightest_rank(plan).memory;
  return tightest.total_bytes() <= tightest.capacity_bytes && !host_shortfall(plan);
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
      name_of(rank), format_bytes(memory.total_bytes()), format_bytes(memory.capacity_bytes),
      format_bytes(memory.total_bytes() - memory.capacity_bytes), format_bytes(memory.weight_bytes),
      format_bytes(memory.kv_bytes), format_bytes(memory.workspace_bytes), format_bytes(memory.overhead_bytes));
}

}  // namespace lockstep
