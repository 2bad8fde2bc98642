#include "engine/plan/memory.h"

#include <algorithm>

#include <fmt/core.h>

#include "engine/backend/footprint.h"
#include "engine/base/units.h"
#include "engine/model/tensor_table.h"
#include "engine/plan/rank_share.h"

namespace lockstep {
namespace {

constexpr int kShortestUsefulContext = 128;

void count_weights(const ModelConfig& config, JobPlan& plan) {
  for (RankPlan& rank : plan.ranks) {
    const Share share = share_of(config, plan, rank.rank);
    for (const LocalTensor& tensor : tensor_table(config, plan.type, share)) {
      const Module module = tensor.key.module;
      const bool makes_logits = share.ends_model(config) && module == head_module(config, share);
      const bool only_looked_up = module == Module::TokenEmbedding || module == Module::PositionEmbedding;
      rank.memory.weight_bytes += tensor.bytes();
      if (makes_logits || !only_looked_up) rank.decode_bytes += tensor.bytes();
    }
  }
}

/// Counts what depends on context and cache, and says whether every rank fits.
bool count_buffers(const ModelConfig& config, JobPlan& plan) {
  const Capacity capacity = capacity_of(plan);
  bool fits = true;
  for (RankPlan& rank : plan.ranks) {
    const Share share = share_of(config, plan, rank.rank);
    MemoryPlan& memory = rank.memory;
    memory.kv_bytes = share.layers.size() * layer_cache_bytes(config, share, capacity);
    memory.workspace_bytes = Workspace(config, share, capacity, nullptr).bytes +
                             footprint::scratch_bytes(rank.device.kind, work_limits(config, share, capacity));
    memory.overhead_bytes = footprint::overhead_bytes(rank.device.kind, plan.ranks.size() > 1);
    fits = fits && memory.total_bytes() <= memory.capacity_bytes;
  }
  return fits;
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
bool lower_defaults(const ModelConfig& config, const PlanOptions& options, JobPlan& plan) {
  JobPlan trial = plan;
  const auto fits_with = [&](int pages) {
    trial.kv_tokens = options.kv_tokens.value_or(pages * kPageTokens);
    trial.context = options.context.value_or(std::min(plan.context, pages * kPageTokens));
    return count_buffers(config, trial);
  };
  int fitting = ceil_div(options.context.value_or(std::min(plan.context, kShortestUsefulContext)), kPageTokens);
  int too_many = ceil_div(std::max(plan.kv_tokens, plan.context), kPageTokens);
  if (!fits_with(fitting)) return false;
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
  return true;
}

}  // namespace

bool fit_memory(const ModelConfig& config, const PlanOptions& options, JobPlan& plan) {
  count_weights(config, plan);
  return count_buffers(config, plan) || lower_defaults(config, options, plan);
}

std::string describe_shortfall(const JobPlan& plan) {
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
