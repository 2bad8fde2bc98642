#include "engine/inference/planner/search.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engine/inference/planner/balance.h"
#include "engine/inference/planner/bisect.h"
#include "engine/inference/planner/fitting.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/packer.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/shape_check.h"
#include "engine/inference/planner/sizes.h"
#include "engine/inference/planner/speed.h"
#include "engine/inference/planner/stages.h"
#include "engine/inference/planner/traffic.h"

namespace lockstep {
namespace {

/// The ranks with their capacities, in no stage yet.
JobPlan place_ranks(const PlanInput& input) {
  JobPlan plan{
      .vocabulary = input.config.vocabulary(), .engine = input.options.engine, .tuned_for = input.options.tune_for};
  set_capacity(input.wanted, plan);
  for (const Placement& placement : input.placements) {
    plan.ranks.push_back({.rank = static_cast<int>(plan.ranks.size()),
                          .host = placement.host,
                          .device = placement.device,
                          .rates = placement.rates,
                          .host_index = placement.host_index});
  }
  for (RankPlan& rank : plan.ranks) {
    const int64_t free_bytes = rank.device.free_bytes / ranks_on_device(plan, rank.rank);
    rank.memory.capacity_bytes = std::min(free_bytes, input.options.gpu_memory_bytes.value_or(free_bytes));
  }
  return plan;
}

bool encrypts_gathers(const PlanInput& input) {
  return std::ranges::all_of(input.placements, [](const Placement& placement) {
    return placement.device.kind == DeviceKind::Cpu || placement.nccl_encrypts;
  });
}

void estimate_speed(const PlanInput& input, JobPlan& plan) {
  plan.links = plan_links(input.config, plan, encrypts_gathers(input));
  plan.estimated_tokens_per_second = estimate_tokens_per_second(plan, {});
  plan.estimated_batch_tokens_per_second = estimate_tokens_per_second(plan, typical_batch(plan));
}

JobPlan fitted(const PlanInput& input, JobPlan plan) {
  fit_sizes(input.config, input.options, input.wanted, plan);
  estimate_speed(input, plan);
  return plan;
}

Packer packer_for(const PlanInput& input, JobPlan plan, int tokens, bool offloads) {
  set_capacity(lowered_sizes(input.wanted, input.options, tokens), plan);
  return {input.config, input.options, std::move(plan), offloads};
}

bool may_offload(const PlanInput& input) {
  return input.options.offload && input.placements.front().device.kind == DeviceKind::Cuda;
}

/// The packing of these stages with the longest context, from `least` tokens, without offloading.
std::optional<JobPlan> pack_longest(const PlanInput& input, const JobPlan& split, int least, int step) {
  std::optional<JobPlan> longest;
  largest_near(-1, ceil_div(input.wanted.context - least, step), [&](int steps) {
    const int tokens = std::min(least + steps * step, input.wanted.context);
    std::optional<JobPlan> packed = packer_for(input, split, tokens, false).repack();
    if (!packed) return false;
    longest = std::move(packed);
    return true;
  });
  return longest;
}

/// With the usual layers and ratios, unless others avoid a misfit or offloading, or give a clearly longer context.
JobPlan plan_stages(const PlanInput& input, std::span<const Range> groups) {
  constexpr int kContextSteps = 32;
  JobPlan split = place_ranks(input);
  split_model(input.config, input.options, groups, split);
  JobPlan usual = fitted(input, split);
  const bool is_resident = !usual.misfit && offloaded_bytes(usual) == 0;
  if (split.ranks.size() == 1 || (is_resident && usual.context == input.wanted.context)) return usual;

  const int step = ceil_div(input.wanted.context, kContextSteps);
  const int least = is_resident          ? std::min(usual.context + step, input.wanted.context)
                    : may_offload(input) ? useful_tokens(input.wanted, input.options)
                                         : fewest_tokens(input.wanted, input.options);
  std::optional<JobPlan> packed = pack_longest(input, split, least, step);
  if (!packed && usual.misfit && may_offload(input)) packed = packer_for(input, split, least, true).repack();
  if (!packed) return usual;
  JobPlan tight = fitted(input, std::move(*packed));
  return tight.misfit ? usual : tight;
}

JobPlan plan_with_stages(const PlanInput& input, int count) {
  return plan_stages(input, group_ranks(input.placements, count));
}

bool is_slow(const JobPlan& plan) {
  const auto gathers_slowly = [](const LinkPlan& link) {
    return !link.is_stage_transfer && link.kind == LinkKind::HostMemory;
  };
  return offloaded_bytes(plan) > 0 || std::ranges::any_of(plan.links, gathers_slowly);
}

/// Tries more stages than `best` has, if it does not fit, has a short context, offloads, or can only gather through
/// host memory.
JobPlan with_more_stages(const PlanInput& input, JobPlan best) {
  const bool seeks_speed = is_slow(best);
  const int useful = useful_tokens(input.wanted, input.options);
  const auto is_better = [&](const JobPlan& other) {
    if (other.misfit || best.misfit) return !other.misfit;
    if (best.context < useful && other.context >= 2 * best.context) return true;
    return seeks_speed && other.context >= std::min(best.context, useful) &&
           other.estimated_tokens_per_second > best.estimated_tokens_per_second;
  };
  const int most = std::min(static_cast<int>(input.placements.size()), input.config.max_stages());
  for (int stages = static_cast<int>(best.stages.size()) + 1; stages <= most; ++stages) {
    if (!seeks_speed && !best.misfit && best.context >= useful) break;
    if (JobPlan other = plan_with_stages(input, stages); is_better(other)) best = std::move(other);
  }
  return best;
}

/// The last resort: any grouping that fits.
JobPlan with_any_stages(const PlanInput& input, const JobPlan& misfit) {
  const bool offloads = may_offload(input);
  const int tokens = (offloads ? useful_tokens : fewest_tokens)(input.wanted, input.options);
  const std::optional<std::vector<Range>> groups =
      packer_for(input, misfit, tokens, offloads).regroup(input.may_span_hosts());
  if (!groups) return misfit;
  const JobPlan regrouped = plan_stages(input, *groups);
  return regrouped.misfit ? misfit : regrouped;
}

JobPlan grown(const PlanInput& input, JobPlan plan) {
  grow_sizes(input.config, input.options, plan);
  estimate_speed(input, plan);
  return plan;
}

/// Those that give every host's stages a width of at most all its ranks, half of them, and so on down to one.
std::set<int> stage_counts(const PlanInput& input) {
  const std::vector<Range> hosts = ranks_by_host(input.placements);
  std::set<int> counts;
  for (int width = std::ranges::max(hosts, {}, &Range::size).size(); width > 0; --width) {
    int count = 0;
    for (const Range host : hosts) count += ceil_div(host.size(), width);
    if (count <= input.config.max_stages() && count == input.options.stages.value_or(count)) counts.insert(count);
  }
  // Whether NCCL crosses hosts is settled before anything is measured, but CPU ranks gather over the same links anyhow.
  if (input.placements.front().device.kind == DeviceKind::Cpu && !input.options.stages) counts.insert(1);
  return counts;
}

/// `lean` is the usual plan before its sizes have grown. Another must have as much, and be faster by more than noise.
JobPlan fastest_plan(const PlanInput& input, const JobPlan& lean) {
  constexpr double kClearGain = 1.05;
  constexpr double kMostSlowing = 1.5;  // Of a lone stream, for the sake of throughput.
  const JobPlan usual = grown(input, lean);
  const auto speed_of = [&](const JobPlan& plan) {
    return plan.tuned_for == Tuning::Latency ? plan.estimated_tokens_per_second
                                             : plan.estimated_batch_tokens_per_second;
  };
  JobPlan best = usual;
  const auto consider = [&](const JobPlan& other) {
    if (other.misfit || other.context < lean.context || other.kv_tokens < lean.kv_tokens) return;
    if (offloaded_bytes(other) > offloaded_bytes(lean) || exceeded_limit(input.config, other)) return;
    JobPlan candidate = grown(input, other);
    const bool is_sound = candidate.context >= std::min(usual.context, kLatencyTokens) &&
                          kMostSlowing * candidate.estimated_tokens_per_second >= usual.estimated_tokens_per_second;
    if (is_sound && speed_of(candidate) > kClearGain * speed_of(best)) best = std::move(candidate);
  };

  std::vector<JobPlan> groupings{lean};
  for (const int count : stage_counts(input)) {
    if (count != std::ssize(lean.stages)) groupings.push_back(plan_with_stages(input, count));
  }
  for (const JobPlan& grouping : groupings) {
    if (grouping.misfit) continue;
    consider(grouping);
    // A fast device that is filled with layers leaves the whole job little cache.
    for (const int kv_tokens : std::set{lean.kv_tokens, std::max(lean.kv_tokens, usual.kv_tokens / 2)}) {
      if (std::optional<JobPlan> split = balance_by_speed(input.config, input.options, grouping, usual, kv_tokens)) {
        consider(fitted(input, std::move(*split)));
      }
    }
  }
  return best;
}

}  // namespace

PlanInput::PlanInput(const ModelConfig& model, std::span<const Placement> ranks, PlanOptions choices)
    : config(model),
      placements(ranks),
      options(std::move(choices)),
      wanted(initial_sizes(config, options.type.value(), placements.front().device.kind, options)) {}

bool PlanInput::may_span_hosts() const {
  std::vector<int> ranks;
  for (const Range host : ranks_by_host(placements)) ranks.push_back(host.size());
  return encrypts_gathers(*this) || (!options.requires_encryption && asks_for_stage_across_hosts(options, ranks));
}

JobPlan plan_by_host(const PlanInput& input) {
  if (!input.options.split.empty()) return plan_stages(input, groups_by_hand(input.options.split));
  const int layers = input.config.layers.size();
  const int hosts = static_cast<int>(ranks_by_host(input.placements).size());
  const int fewest = std::min(ceil_div(layers, ShardLayout(input.config).max_stage_layers()),
                              static_cast<int>(input.placements.size()));
  return plan_with_stages(input,
                          input.options.stages.value_or(std::min(std::max(hosts, fewest), input.config.max_stages())));
}

JobPlan choose_split(const PlanInput& input) {
  JobPlan best = plan_by_host(input);
  if (!input.options.split.empty() || input.placements.size() == 1) return best;
  if (!input.options.stages) best = with_more_stages(input, std::move(best));
  return best.misfit ? with_any_stages(input, best) : best;
}

JobPlan choose_plan(PlanInput input) {
  JobPlan plan = choose_split(input);
  // Where each sequence has memory of its own, fewer of them are better than a shorter context or offloading.
  const auto is_cramped = [&] {
    return plan.misfit || plan.context < input.wanted.context || offloaded_bytes(plan) > 0;
  };
  while (is_cramped() && lower_sequences(input.config, input.options, input.wanted)) plan = choose_split(input);
  if (plan.misfit) return plan;
  const bool seeks_speed = plan.is_measured() && gains_from_rates(plan) && input.options.split.empty();
  return seeks_speed ? fastest_plan(input, plan) : grown(input, std::move(plan));
}

}  // namespace lockstep
