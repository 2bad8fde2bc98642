#include "engine/plan/planner.h"

#include <algorithm>
#include <functional>

#include <fmt/ranges.h>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/plan/memory.h"
#include "engine/plan/rank_share.h"
#include "engine/plan/stages.h"
#include "engine/plan/traffic.h"

namespace lockstep {
namespace {

constexpr int kDefaultContext = 8192;
constexpr int kDefaultContextsCached = 4;
constexpr int kDefaultSequences = 64;
constexpr int kGpuStepTokens = 2048;
constexpr int kCpuStepTokens = 256;
constexpr int kShortStepTokens = 256;

void check_range(std::optional<int> value, std::string_view option, int most, std::string_view why = "") {
  if (value && (*value < 1 || *value > most)) {
    throw bad_input("{} must be from 1 to {}{}, not {}.", option, format_count(most), why, format_count(*value));
  }
}

void check_options(const ModelConfig& config, const PlanOptions& options, size_t ranks) {
  if (options.stages && !options.split.empty() && *options.stages != std::ssize(options.split)) {
    throw bad_input("--stages {} contradicts --split, which has {}.", *options.stages, options.split.size());
  }
  if (!options.portions.empty() && options.portions.size() != ranks) {
    throw bad_input("--shares needs a number for each of the {} ranks, and has {}.", ranks, options.portions.size());
  }
  for (const int portion : options.portions) check_range(portion, "Each of --shares", 1 << 20);
  check_range(options.context, "--context", config.max_positions, ", the model's positions");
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
  JobPlan plan{.type = type, .vocabulary = config.vocabulary, .engine = options.engine};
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

/// The misfit, if any, says only what is lacking.
JobPlan plan_with_stages(const ModelConfig& config, DType type, std::span<const Placement> placements,
                         const PlanOptions& options, std::optional<int> stages) {
  JobPlan plan = size_job(config, type, placements.front().device.kind, options);
  place_ranks(plan, placements, options.gpu_memory_bytes);
  const int one_a_host = std::min(static_cast<int>(ranks_by_host(plan.ranks).size()), config.layers);
  plan_stages(config, options, stages.value_or(one_a_host), plan);
  for (const StagePlan& stage : plan.stages) {
    if (stage.ranks.size() > kMaxStageGpus && placements.front().device.kind == DeviceKind::Cuda) {
      throw bad_input("A stage may have {} GPUs, not {}. Use more stages.", kMaxStageGpus, stage.ranks.size());
    }
  }
  if (!fit_memory(config, options, plan)) plan.misfit = describe_shortfall(plan);
  plan.links = plan_links(config, plan);
  plan.estimated_tokens_per_second = estimate_tokens_per_second(plan);
  return plan;
}

/// A stage for each host, unless that does not fit, or it offloads or can only gather through host memory and narrower
/// stages look faster.
JobPlan choose_plan(const ModelConfig& config, DType type, std::span<const Placement> placements,
                    const PlanOptions& options) {
  JobPlan best = plan_with_stages(config, type, placements, options, options.stages);
  const auto gathers_slowly = [](const LinkPlan& link) {
    return !link.is_handover && link.kind == LinkKind::HostMemory;
  };
  if (options.stages || !options.split.empty()) return best;
  const bool is_slow = offloaded_bytes(best) > 0 || std::ranges::any_of(best.links, gathers_slowly);
  const auto merit = [](const JobPlan& plan) {
    return std::tuple(!plan.misfit, plan.context, plan.estimated_tokens_per_second);
  };
  const int most = std::min(static_cast<int>(placements.size()), config.layers);
  for (int stages = static_cast<int>(best.stages.size()) + 1; stages <= most && (is_slow || best.misfit); ++stages) {
    JobPlan other = plan_with_stages(config, type, placements, options, stages);
    if (!other.misfit && merit(other) > merit(best)) best = std::move(other);
  }
  return best;
}

/// The fewest GPUs like the job's smallest that would hold it, four to a host.
std::optional<int> gpus_needed(const ModelConfig& config, const JobPlan& plan, const PlanOptions& options) {
  constexpr int kGpusPerHost = 4;
  if (plan.ranks.front().device.kind != DeviceKind::Cuda) return std::nullopt;
  DeviceInfo gpu{.kind = DeviceKind::Cuda,
                 .free_bytes = plan.ranks.front().memory.capacity_bytes,
                 .host_free_bytes = plan.ranks.front().device.host_free_bytes};
  for (const RankPlan& rank : plan.ranks) gpu.free_bytes = std::min(gpu.free_bytes, rank.memory.capacity_bytes);
  std::vector<Placement> placements;
  for (; gpu.index < kMaxStageGpus; ++gpu.index) {
    placements.push_back({std::to_string(gpu.index / kGpusPerHost), gpu});
    if (placements.size() <= plan.ranks.size()) continue;
    if (!plan_with_stages(config, plan.type, placements, options, std::nullopt).misfit) return gpu.index + 1;
  }
  return std::nullopt;
}

/// Every remedy has been planned, and fits.
std::string suggest_remedies(const ModelConfig& config, const JobPlan& plan, std::span<const Placement> placements,
                             PlanOptions options) {
  std::vector<std::string> remedies;
  const auto offer = [&](const PlanOptions& changed, const std::function<std::string(const JobPlan&)>& describe) {
    const JobPlan other = choose_plan(config, changed.type.value_or(plan.type), placements, changed);
    if (!other.misfit) remedies.push_back(describe(other));
    return !other.misfit;
  };

  if (plan.type == DType::Float32) {
    PlanOptions narrower = options;
    narrower.type = DType::BFloat16;
    offer(narrower, [](const JobPlan&) { return "a 16-bit type (--dtype bfloat16 or float16)"; });
  }

  PlanOptions smaller = options;
  smaller.context = smaller.kv_tokens = smaller.max_sequences = smaller.step_tokens = std::nullopt;
  const auto describe_sizes = [&](const JobPlan& other) {
    const std::string sizes = fmt::format("--context {} --kv-tokens {}", other.context, other.kv_tokens);
    if (smaller.step_tokens) return fmt::format("--step-tokens {} {}", other.step_tokens, sizes);
    const bool steps_shrink = other.step_tokens < plan.step_tokens || other.max_sequences < plan.max_sequences;
    const bool steps_given = options.step_tokens || options.max_sequences;
    return sizes + (steps_shrink && steps_given ? " and the default size of a step" : "");
  };
  offer(smaller, describe_sizes);
  smaller.step_tokens = kShortStepTokens;
  if (remedies.empty()) offer(smaller, describe_sizes);

  const auto offer_weights = [&](bool int8, bool offload, std::string_view flags) {
    if ((int8 && options.engine.int8_weights) || (offload && options.offload)) return false;
    PlanOptions changed = options;
    changed.engine.int8_weights |= int8;
    changed.offload |= offload;
    return offer(changed, [&](const JobPlan& other) {
      if (offloaded_bytes(other) == 0) return std::string(flags);
      return fmt::format("{} ({} of host memory, {})", flags, format_bytes(offloaded_bytes(other)),
                         describe_speed(other));
    });
  };
  const bool int8_fits = offer_weights(true, false, "--weights int8");
  if (plan.ranks.front().device.kind == DeviceKind::Cuda && !offer_weights(false, true, "--offload") && !int8_fits) {
    offer_weights(true, true, "--weights int8 --offload");
  }

  options.stages.reset();
  options.split.clear();
  options.portions.clear();
  if (!offer(options, [](const JobPlan&) { return "the planner's own split"; })) {
    if (const std::optional<int> gpus = gpus_needed(config, plan, options))
      remedies.push_back(fmt::format("{} such GPUs", *gpus));
  }
  if (remedies.empty()) return "It needs more hosts, or more free memory on them.";
  return fmt::format("It would fit with {}.", fmt::join(remedies, ", or with "));
}

}  // namespace

JobPlan make_plan(const ModelDescription& model, std::span<const Placement> placements, const PlanOptions& options) {
  if (placements.empty()) throw bad_input("A job needs at least one rank.");
  const ModelConfig config = parse_model_config(model.config_json);
  check_options(config, options, placements.size());

  const DType type = options.type.value_or(model.stored_type.value_or(config.declared_type.value_or(DType::Float32)));
  JobPlan plan = choose_plan(config, type, placements, options);
  if (plan.engine.draft != DraftKind::None && plan.max_sequences == 1) {
    plan.notes.emplace_back(
        "--draft has no effect with room for one sequence: each draft token takes a row of --max-sequences.");
  }
  if (plan.misfit && options.overcommit) {
    plan.notes.push_back(*plan.misfit + " --overcommit lets the job start, and it may run out of memory.");
    plan.misfit.reset();
  }
  if (plan.misfit) plan.misfit = *plan.misfit + " " + suggest_remedies(config, plan, placements, options);
  return plan;
}

}  // namespace lockstep
