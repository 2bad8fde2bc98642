#include "engine/plan/planner.h"

#include <algorithm>

#include "engine/backend/footprint.h"
#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/model/tensor_table.h"
#include "engine/plan/rank_share.h"
#include "engine/plan/stages.h"

namespace lockstep {
namespace {

constexpr int kDefaultContext = 8192;
constexpr int kDefaultContextsCached = 4;
constexpr int kDefaultSequences = 64;
constexpr int kGpuStepTokens = 2048;
constexpr int kCpuStepTokens = 256;
constexpr int kShortestUsefulContext = 128;

void check_range(std::optional<int> value, std::string_view option, int most) {
  if (value && (*value < 1 || *value > most)) {
    throw bad_input("{} must be from 1 to {}, not {}.", option, format_count(most), format_count(*value));
  }
}

void check_options(const ModelConfig& config, const PlanOptions& options) {
  if (options.context > config.max_positions) {
    throw bad_input("--context {} is more than the model's {} positions.", *options.context,
                    format_count(config.max_positions));
  }
  check_range(options.context, "--context", config.max_positions);
  check_range(options.stages, "--stages", 1024);
  check_range(options.kv_tokens, "--kv-tokens", 1 << 28);
  check_range(options.max_sequences, "--max-sequences", 4096);
  check_range(options.step_tokens, "--step-tokens", 32768);
  if (options.step_tokens && options.max_sequences > options.step_tokens) {
    throw bad_input("--step-tokens {} leaves no token for each of --max-sequences {}.", *options.step_tokens,
                    *options.max_sequences);
  }
}

JobPlan size_job(const ModelConfig& config, DType type, DeviceKind device, const PlanOptions& options) {
  JobPlan plan{.type = type, .vocabulary = config.vocabulary};
  plan.context = options.context.value_or(std::min(config.max_positions, kDefaultContext));
  plan.kv_tokens = options.kv_tokens.value_or(kDefaultContextsCached * plan.context);
  plan.max_sequences =
      options.max_sequences.value_or(std::min(kDefaultSequences, options.step_tokens.value_or(kDefaultSequences)));
  const int usual_step = std::min(device == DeviceKind::Cuda ? kGpuStepTokens : kCpuStepTokens, plan.kv_tokens);
  plan.step_tokens = options.step_tokens.value_or(std::max(usual_step, plan.max_sequences));
  return plan;
}

void place_ranks(JobPlan& plan, std::span<const Placement> placements, std::optional<int64_t> limit_bytes) {
  for (const Placement& placement : placements) {
    if (placement.device.kind != placements.front().device.kind) {
      throw bad_input("A job cannot mix GPUs and CPUs, as {} and {} would. Choose one kind with --device.",
                      placements.front().host, placement.host);
    }
    plan.ranks.push_back({static_cast<int>(plan.ranks.size()), placement.host, placement.device});
  }
  for (RankPlan& rank : plan.ranks) {
    const int64_t free_bytes = rank.device.free_bytes / ranks_on_device(plan, rank.rank);
    rank.memory.capacity_bytes = std::min(free_bytes, limit_bytes.value_or(free_bytes));
  }
}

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

std::string describe_misfit(const JobPlan& plan) {
  const RankPlan& rank = tightest_rank(plan);
  const MemoryPlan& memory = rank.memory;
  const int64_t excess = memory.total_bytes() - memory.capacity_bytes;
  std::string remedy = rank.device.kind == DeviceKind::Cuda ? "add GPUs" : "add hosts";
  if (memory.kv_bytes > excess) remedy = "lower --context or --kv-tokens, or " + remedy;
  if (plan.type == DType::Float32) remedy = "use a 16-bit type (--dtype bfloat16), or " + remedy;
  return fmt::format(
      "Rank {} needs {} and may use {}: {} too much. That is {} of weights, {} of KV cache, {} of workspace and {} of "
      "overhead. To fit, {}.",
      name_of(rank), format_bytes(memory.total_bytes()), format_bytes(memory.capacity_bytes), format_bytes(excess),
      format_bytes(memory.weight_bytes), format_bytes(memory.kv_bytes), format_bytes(memory.workspace_bytes),
      format_bytes(memory.overhead_bytes), remedy);
}

}  // namespace

JobPlan make_plan(const ModelDescription& model, std::span<const Placement> placements, const PlanOptions& options) {
  if (placements.empty()) throw bad_input("A job needs at least one rank.");
  const ModelConfig config = parse_model_config(model.config_json);
  check_options(config, options);

  const DType type = options.type.value_or(model.stored_type.value_or(config.declared_type.value_or(DType::Float32)));
  JobPlan plan = size_job(config, type, placements.front().device.kind, options);
  place_ranks(plan, placements, options.gpu_memory_bytes);
  plan.stages = plan_stages(config, type, plan.ranks, options.stages);
  for (RankPlan& rank : plan.ranks) rank.stage = plan.topology(rank.rank).stage();

  count_weights(config, plan);
  if (!count_buffers(config, plan) && !lower_defaults(config, options, plan)) plan.misfit = describe_misfit(plan);
  return plan;
}

}  // namespace lockstep
