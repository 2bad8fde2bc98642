#include "engine/inference/planner/drafts.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/model/draft_config.h"
#include "engine/inference/planner/draft_shard.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/shape_check.h"
#include "engine/inference/planner/sizes.h"
#include "engine/inference/planner/speed.h"

namespace lockstep {
namespace {

/// A pass that takes more of a step rarely pays, even where four guesses in five are right.
constexpr double kMostPassCost = 0.3;

/// For the host to start a pass and to learn its result.
constexpr double kPassOverheadSeconds = 50e-6;

/// The drafter as a job of its own, on the leader's device.
JobPlan plan_alone(const JobPlan& plan, const ShardLayout& layout) {
  JobPlan alone{.stages = {{{0, 1}, layout.shard().layers}}, .ranks = {plan.ranks[plan.leader()]}};
  set_capacity(layout.capacity(), alone);
  RankPlan& rank = alone.ranks.front();
  rank.rank = rank.stage = 0;
  rank.decode_bytes = layout.decode_bytes();
  rank.reads = layout.step_reads();
  rank.work = layout.row_work();
  return alone;
}

bool is_nearly_as_good(const JobPlan& plan, const JobPlan& plain) {
  constexpr double kLeastRoomShare = 0.8;
  constexpr double kLeastSpeedShare = 0.9;
  return !plan.misfit && plan.context >= plain.context && plan.kv_tokens >= kLeastRoomShare * plain.kv_tokens &&
         plan.max_sequences >= kLeastRoomShare * plain.max_sequences &&
         plan.estimated_tokens_per_second >= kLeastSpeedShare * plain.estimated_tokens_per_second &&
         plan.estimated_batch_tokens_per_second >= kLeastSpeedShare * plain.estimated_batch_tokens_per_second &&
         (!plan.is_in_clear() || plain.is_in_clear());
}

}  // namespace

std::optional<DraftSource> required_drafter(const ModelDescription& model, const ModelConfig& config, DraftKind asked) {
  if (model.draft && !model.draft->is_own_layer()) {
    if (asked != DraftKind::Auto) throw bad_input("--draft {} contradicts --draft-model.", to_string(asked));
    return model.draft;
  }
  if (asked != DraftKind::Mtp) return std::nullopt;
  if (model.draft) return model.draft;
  if (!model.stored_type && supports_draft_layer(config)) return DraftSource{};
  throw bad_input("--draft mtp needs a draft layer, and {}. Use --draft lookup or --draft-model.",
                  config.draft_layer ? "this checkpoint has none that Lockstep can load" : "this family has none");
}

void describe_drafter(const ModelConfig& config, const DraftSource& source, JobPlan& plan) {
  const ShardLayout leader = layout_of(config, plan, plan.leader());
  const JobPlan alone = plan_alone(plan, draft_layout(*config.drafter, leader));
  if (const std::optional<std::string> limit = exceeded_limit(*config.drafter, alone);
      limit && !source.is_own_layer()) {
    throw bad_input("The draft model cannot run. {}", *limit);
  }
  const auto cost_of = [&](double tokens) {
    return (time_stage(alone, 0, {1, tokens - 1}).busy_seconds() + kPassOverheadSeconds) *
           plan.estimated_tokens_per_second;
  };
  plan.engine.draft = source.is_own_layer() ? DraftKind::Mtp : DraftKind::Model;
  plan.drafter = {source, alone.context, drafter_memory(plan, plan.ranks[plan.leader()], leader).total_bytes(),
                  cost_of(1), (cost_of(alone.step_tokens) - cost_of(1)) / alone.step_tokens};
}

void try_draft_layer(const PlanInput& input, const DraftSource& source, JobPlan& plan) {
  if (plan.misfit || plan.max_sequences == 1) return;
  ModelConfig config = input.config;
  ModelConfig layer = draft_config(config, source);
  PlanOptions options = input.options;
  options.engine.draft = DraftKind::Mtp;
  int64_t bytes = 0;
  // Where the whole context is too much, drafts for the shorter sequences are still worth having.
  for (const int context : std::set<int, std::greater<>>{plan.context, std::min(plan.context, kLatencyTokens)}) {
    layer.max_positions = context;
    config.drafter = std::make_shared<const ModelConfig>(layer);
    JobPlan drafting = choose_plan({config, input.placements, options});
    describe_drafter(config, source, drafting);
    if (drafting.drafter.value().pass_cost > kMostPassCost) return;
    bytes = drafting.drafter.value().bytes;
    if (!is_nearly_as_good(drafting, plan) || exceeded_limit(config, drafting)) continue;
    plan = std::move(drafting);
    return;
  }
  plan.notes.push_back(
      fmt::format("The model's draft layer is not used, since the job cannot spare {}. --draft mtp insists on it.",
                  format_bytes(bytes)));
}

}  // namespace lockstep
