#include "engine/inference/planner/explanation.h"

#include <algorithm>

#include <fmt/core.h>

#include "engine/base/units.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/remedies.h"
#include "engine/inference/planner/sizes.h"

namespace lockstep {
namespace {

/// What the plan would have with memory to spare.
Capacity unlimited_sizes(const PlanInput& input, JobPlan plan) {
  set_capacity(input.wanted, plan);
  const int tokens = most_tokens(input.config, input.options, plan);
  return raised_sizes(input.config, input.options, plan, tokens, tokens);
}

std::string context_reason(const PlanInput& input, const JobPlan& plan, const Capacity& goal) {
  if (input.options.context) return "as given";
  if (plan.context == input.config.max_positions) return "the model's whole context";
  const std::string whole = format_count(input.config.max_positions);
  if (plan.context < goal.context && !plan.misfit) return fmt::format("what fits of the model's {}", whole);
  if (plan.tuned_for == Tuning::Latency || plan.misfit) {
    return fmt::format("enough for most requests, in less memory than the model's {}", whole);
  }
  return fmt::format("the model's {} would outgrow the KV cache", whole);
}

std::string cache_reason(const PlanInput& input, const JobPlan& plan, const Capacity& goal) {
  if (input.options.kv_tokens) return "as given";
  if (plan.kv_tokens < goal.kv_tokens && !plan.misfit) {
    const RankPlan& rank = tightest_rank(plan);
    std::string all = "all that fits rank " + describe_rank(rank);
    const bool has_margin = plan.kv_tokens > input.wanted.kv_tokens && !input.options.fills_memory;
    if (!has_margin) return all;
    return fmt::format("{}, with {} left free", all,
                       format_bytes(rank.memory.capacity_bytes - rank.memory.total_bytes()));
  }
  if (plan.kv_tokens == kMaxKvTokens) return "the most that a job may have";
  if (plan.kv_tokens == plan.context) return "room for one whole context";
  if (plan.kv_tokens == input.wanted.kv_tokens) return "room for a few requests at a time";
  return fmt::format("{} tokens for each sequence in flight; more would rarely be used",
                     format_count(std::min(plan.context, kLongRequestTokens)));
}

std::string sequences_reason(const PlanInput& input, const JobPlan& plan, const Capacity& goal) {
  if (input.options.max_sequences) return "as given";
  if (plan.max_sequences == input.options.step_tokens) return "one for each token of a step";
  const Capacity usual = initial_sizes(input.config, plan.type, plan.ranks.front().device.kind, input.options);
  if (plan.max_sequences < usual.sequences) return "as many as there is memory for";
  if (plan.tuned_for == Tuning::Latency) return "few enough for quick steps";
  const bool is_held_back = plan.max_sequences < goal.sequences || (uses_gpus(plan) && input.options.kv_tokens);
  return is_held_back ? "as many as there is memory for" : "more would add little throughput";
}

std::string step_reason(const PlanInput& input, const JobPlan& plan) {
  if (input.options.step_tokens) return "as given";
  if (plan.step_tokens == plan.max_sequences) return "one for each sequence";
  if (plan.step_tokens == input.wanted.kv_tokens) return "as many as the KV cache holds";
  return "enough to read prompts at full speed";
}

}  // namespace

void explain_sizes(const PlanInput& input, JobPlan& plan) {
  const Capacity goal = unlimited_sizes(input, plan);
  plan.reasons = {context_reason(input, plan, goal), cache_reason(input, plan, goal),
                  sequences_reason(input, plan, goal), step_reason(input, plan)};
  if (plan.misfit) return;

  const auto note = [&](std::string_view what, int wanted, int got) {
    if (got >= wanted) return;
    plan.notes.push_back(fmt::format("The {} was lowered from {} to {} tokens to fit rank {}.", what,
                                     format_count(wanted), format_count(got), describe_rank(tightest_rank(plan))));
  };
  note("KV cache", input.wanted.kv_tokens, plan.kv_tokens);
  note("context", goal.context, plan.context);
  if (plan.context >= goal.context) return;
  if (std::optional<std::string> advice = suggest_longer_context(input, plan)) plan.notes.push_back(std::move(*advice));
}

}  // namespace lockstep
