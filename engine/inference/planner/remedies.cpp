#include "engine/inference/planner/remedies.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include "engine/base/units.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/shape_check.h"
#include "engine/inference/planner/sizes.h"
#include "engine/inference/planner/speed.h"

namespace lockstep {
namespace {

constexpr int kShortStepTokens = 256;
constexpr const char* kSixteenBits = "a 16-bit type (--dtype bfloat16 or float16)";

/// Nothing if the job would be refused with these options too.
std::optional<JobPlan> plan_instead(const PlanInput& input, PlanOptions options) {
  JobPlan plan = choose_plan({input.config, input.placements, std::move(options)});
  if (plan.misfit || exceeded_limit(input.config, plan)) return std::nullopt;
  return plan;
}

std::optional<JobPlan> plan_in_16_bits(const PlanInput& input) {
  if (input.options.type != DType::Float32) return std::nullopt;
  PlanOptions options = input.options;
  options.type = DType::BFloat16;
  return plan_instead(input, options);
}

/// Options that save memory, and cost accuracy or speed.
struct Saving {
  Quantisation weights = Quantisation::None;
  bool fp8_cache = false;
  bool offload = false;

  std::string flags() const {
    std::vector<std::string> all;
    if (weights != Quantisation::None) all.push_back(fmt::format("--weights {}", to_string(weights)));
    if (fp8_cache) all.emplace_back("--kv-dtype fp8");
    if (offload) all.emplace_back("--offload");
    return fmt::format("{}", fmt::join(all, " "));
  }
};

/// Nothing if the job has a part of it already, or cannot have it.
std::optional<JobPlan> plan_with(const PlanInput& input, const Saving& saving) {
  PlanOptions options = input.options;
  EngineOptions& engine = options.engine;
  if (saving.weights != Quantisation::None) {
    const bool is_narrower = engine.quantisation == Quantisation::None ||
                             (saving.weights == Quantisation::Int4 && engine.quantisation != Quantisation::Int4);
    if (input.config.is_quantised || !is_narrower) return std::nullopt;
    engine.quantisation = saving.weights;
  }
  if (saving.fp8_cache && std::exchange(engine.fp8_cache, true)) return std::nullopt;
  const bool has_gpus = input.placements.front().device.kind == DeviceKind::Cuda;
  if (saving.offload && (!has_gpus || std::exchange(options.offload, true))) return std::nullopt;
  return plan_instead(input, options);
}

/// Those that fit, with the more accurate first. Two are combined only where neither is enough.
std::vector<std::string> savings_that_fit(const PlanInput& input) {
  std::vector<std::string> remedies;
  const auto offer = [&](const Saving& saving) {
    const std::optional<JobPlan> other = plan_with(input, saving);
    if (!other) return false;
    remedies.push_back(saving.flags());
    if (const int64_t bytes = offloaded_bytes(*other); bytes > 0) {
      remedies.back() += fmt::format(" ({} of host memory, {})", format_bytes(bytes),
                                     describe_speed(other->estimated_tokens_per_second));
    }
    return true;
  };
  const bool int8_fits = offer({Quantisation::Int8});
  if (!offer({.offload = true}) && !int8_fits) offer({.weights = Quantisation::Int8, .offload = true});
  offer({.fp8_cache = true});
  if (int8_fits) offer({Quantisation::Fp8});
  offer({Quantisation::Int4});
  if (remedies.empty() && !offer({.weights = Quantisation::Int4, .fp8_cache = true})) {
    offer({.weights = Quantisation::Int4, .offload = true});
  }
  return remedies;
}

/// Lowers the context and the cache as if they were defaults, with the step that `options` give.
std::optional<std::string> smaller_cache(const PlanInput& input, const PlanOptions& options) {
  PlanInput open(input.config, input.placements, options);
  open.options.context = open.options.kv_tokens = std::nullopt;
  const JobPlan most = choose_split(open);
  if (most.misfit) return std::nullopt;

  std::vector<std::string> changes;
  const auto change = [&](std::string_view option, int tokens, int limit) {
    changes.push_back(fmt::format("{} {}", option, tokens));
    if (tokens < limit) changes.back() += fmt::format(" ({} would leave nothing to spare)", format_count(limit));
  };
  const int context = most.context < open.wanted.context ? round_tokens(most.context) : most.context;
  if (context < open.wanted.context) change("--context", context, most.context);
  if (options.kv_tokens > most.kv_tokens) {
    change("--kv-tokens", std::max(round_tokens(most.kv_tokens), context), changes.empty() ? most.kv_tokens : 0);
  }
  return fmt::format("{}", fmt::join(changes, " and "));
}

std::optional<std::string> smaller_sizes(const PlanInput& input) {
  PlanOptions options = input.options;
  const auto with_step = [&](const std::string& step) -> std::optional<std::string> {
    const std::optional<std::string> cache = smaller_cache(input, options);
    if (!cache) return std::nullopt;
    return fmt::format("{}{}{}", step, step.empty() || cache->empty() ? "" : " and ", *cache);
  };

  const Capacity usual = PlanInput(input.config, input.placements, {.type = options.type}).wanted;
  if (options.max_sequences > usual.sequences) options.max_sequences.reset();
  if (options.step_tokens > usual.step_tokens) options.step_tokens.reset();
  const bool step_shrinks =
      options.max_sequences != input.options.max_sequences || options.step_tokens != input.options.step_tokens;
  if (std::optional<std::string> sizes = with_step(step_shrinks ? "the default size of a step" : "")) return sizes;

  options.step_tokens = kShortStepTokens;
  const bool has_fewer_sequences = options.max_sequences != input.options.max_sequences;
  return with_step(fmt::format("--step-tokens {}{}", kShortStepTokens,
                               has_fewer_sequences ? fmt::format(" --max-sequences {}", usual.sequences) : ""));
}

bool fits_without_drafter(const PlanInput& input) {
  if (!input.config.drafter) return false;
  ModelConfig config = input.config;
  config.drafter.reset();
  return plan_instead({config, input.placements, input.options}, input.options).has_value();
}

bool fits_in_one_stage(const PlanInput& input) {
  PlanOptions options = input.options;
  options.stages = 1;
  return plan_instead(input, options).has_value();
}

/// The fewest GPUs like the job's smallest that would hold it, four to a host.
std::optional<int> gpus_needed(const ModelConfig& config, const JobPlan& plan, const PlanOptions& options) {
  constexpr int kGpusPerHost = 4;
  if (!uses_gpus(plan)) return std::nullopt;
  DeviceInfo gpu{.kind = DeviceKind::Cuda,
                 .free_bytes = plan.ranks.front().memory.capacity_bytes,
                 .host_free_bytes = plan.ranks.front().device.host_free_bytes};
  for (const RankPlan& rank : plan.ranks) gpu.free_bytes = std::min(gpu.free_bytes, rank.memory.capacity_bytes);
  std::vector<Placement> placements;
  for (; gpu.index < kMaxStageGpus; ++gpu.index) {
    placements.push_back({std::to_string(gpu.index / kGpusPerHost), gpu});
    if (placements.size() <= plan.ranks.size()) continue;
    if (!plan_by_host({config, placements, options}).misfit) return gpu.index + 1;
  }
  return std::nullopt;
}

}  // namespace

std::string suggest_remedies(const PlanInput& input, const JobPlan& plan) {
  std::vector<std::string> remedies;
  if (fits_without_drafter(input)) remedies.emplace_back("--draft lookup in place of its drafter");
  if (plan_in_16_bits(input)) remedies.emplace_back(kSixteenBits);
  if (std::optional<std::string> sizes = smaller_sizes(input); sizes && !sizes->empty()) {
    remedies.push_back(std::move(*sizes));
  }
  std::ranges::move(savings_that_fit(input), std::back_inserter(remedies));

  PlanOptions own_split = input.options;
  own_split.stages.reset();
  own_split.split.clear();
  own_split.shard_ratios.clear();
  const bool is_by_hand = input.options.stages || !input.options.split.empty() || !input.options.shard_ratios.empty();
  if (is_by_hand && plan_instead(input, own_split)) {
    remedies.emplace_back("the planner's own split");
  } else if (const std::optional<int> gpus = gpus_needed(input.config, plan, own_split)) {
    remedies.push_back(fmt::format("{} such GPUs", *gpus));
  }
  if (!is_by_hand && !input.may_span_hosts() && fits_in_one_stage(input)) {
    remedies.emplace_back("--stages 1, whose traffic between hosts is in the clear");
  }
  if (remedies.empty()) return "It needs more hosts, or more free memory on them.";
  return fmt::format("It would fit with {}.", fmt::join(remedies, ", or with "));
}

std::optional<std::string> suggest_longer_context(const PlanInput& input, const JobPlan& plan) {
  std::vector<std::string> remedies;
  const auto offer = [&](const std::optional<JobPlan>& other, std::string_view change) {
    if (!other || other->context <= plan.context) return;
    const bool is_whole = other->context == input.config.max_positions;
    remedies.push_back(
        fmt::format("{}{} tokens with {}", is_whole ? "the whole " : "", format_count(other->context), change));
  };
  offer(plan_in_16_bits(input), kSixteenBits);
  // A less accurate option is named only if it gives more.
  int longest = plan.context;
  for (const Saving& saving : {Saving{Quantisation::Int8}, {.fp8_cache = true}, {Quantisation::Int4}}) {
    const std::optional<JobPlan> other = plan_with(input, saving);
    if (!other || other->context <= longest) continue;
    longest = other->context;
    offer(other, saving.flags());
  }
  if (remedies.empty()) return std::nullopt;
  return fmt::format("The context would be {}.", fmt::join(remedies, ", or "));
}

}  // namespace lockstep
