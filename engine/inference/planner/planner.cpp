#include "engine/inference/planner/planner.h"

#include <memory>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/model/draft_config.h"
#include "engine/inference/planner/drafts.h"
#include "engine/inference/planner/explanation.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/remedies.h"
#include "engine/inference/planner/search.h"
#include "engine/inference/planner/shape_check.h"
#include "engine/inference/planner/sizes.h"

namespace lockstep {
namespace {

void check_range(std::optional<int> value, std::string_view option, int most, std::string_view why = "") {
  if (value && (*value < 1 || *value > most)) {
    throw bad_input("{} must be from 1 to {}{}, not {}.", option, format_count(most), why, format_count(*value));
  }
}

void check_options(const ModelConfig& config, const PlanOptions& options, size_t ranks) {
  if (options.stages && !options.split.empty() && *options.stages != std::ssize(options.split)) {
    throw bad_input("--stages {} contradicts --split, which has {}.", *options.stages, options.split.size());
  }
  if (!options.shard_ratios.empty() && options.shard_ratios.size() != ranks) {
    throw bad_input("--shares needs a number for each of the {} ranks, and has {}.", ranks,
                    options.shard_ratios.size());
  }
  for (const int ratio : options.shard_ratios) check_range(ratio, "Each of --shares", 1 << 20);
  check_range(options.context, "--context", config.max_positions, ", the model's positions");
  check_range(options.stages, "--stages", 1024);
  check_range(options.kv_tokens, "--kv-tokens", kMaxKvTokens);
  check_range(options.max_sequences, "--max-sequences", 4096);
  check_range(options.step_tokens, "--step-tokens", 32768);
  check_range(options.engine.draft_tokens, "--draft-tokens", kMostDraftRows - 1);
  if (options.step_tokens && options.max_sequences > options.step_tokens) {
    throw bad_input("--step-tokens {} leaves no token for each of --max-sequences {}.", *options.step_tokens,
                    *options.max_sequences);
  }
}

void check_stages(const ModelConfig& config, const PlanOptions& options, int ranks) {
  if (config.max_stages() == 1 && config.layers.size() > 1 && (options.stages > 1 || options.split.size() > 1)) {
    throw bad_input("This model's layers share embeddings or keys and values, so it runs as one stage.");
  }
  if (options.split.empty()) {
    const int count = options.stages.value_or(1);
    if (count > ranks) throw bad_input("{} stages need as many ranks, and the job has {}.", count, ranks);
    if (count <= config.layers.size()) return;
    throw bad_input("{} stages need as many layers, and the model has {}.", count, config.layers.size());
  }
  int64_t all_ranks = 0;
  int64_t all_layers = 0;
  for (const StageChoice& stage : options.split) {
    if (stage.ranks < 1 || stage.layers < 1 || stage.ranks > ranks || stage.layers > config.layers.size()) {
      throw bad_input("Each stage of --split needs 1 to {} ranks and 1 to {} layers.", ranks, config.layers.size());
    }
    all_ranks += stage.ranks;
    all_layers += stage.layers;
  }
  if (all_ranks != ranks || all_layers != config.layers.size()) {
    throw bad_input("--split adds up to {} ranks and {} layers, but the job has {} ranks and the model {} layers.",
                    all_ranks, all_layers, ranks, config.layers.size());
  }
}

void check_placements(std::span<const Placement> placements) {
  if (placements.empty()) throw bad_input("A job needs at least one rank.");
  for (const Placement& placement : placements) {
    if (placement.device.kind != placements.front().device.kind) {
      throw bad_input("A job cannot mix GPUs and CPUs, as {} and {} would. Choose one kind with --device.",
                      placements.front().host, placement.host);
    }
  }
}

/// A checkpoint that is quantised stays as it is.
Quantisation quantisation_for(const ModelDescription& model, Quantisation asked) {
  if (model.quantised_modules.empty()) return asked;
  const std::string stored = common_names(model.quantised_modules);
  if (asked == Quantisation::None || stored == to_string(asked)) return Quantisation::None;
  throw bad_input(
      "--weights {} is for a checkpoint that is not quantised, and this one holds {}. Leave the option out.",
      to_string(asked), stored);
}

/// A stage whose gathers leave a host in the clear must be the user's own choice.
void check_encryption(const PlanInput& input, JobPlan& plan) {
  if (!plan.is_in_clear()) return;
  constexpr std::string_view kCause =
      "A stage spans hosts, and their NCCL cannot encrypt its traffic, which reveals prompts and answers.";
  if (!input.may_span_hosts()) {
    throw bad_input("{} Leave out hosts with --include or, on a network that you trust, ask for it with --stages {}.",
                    kCause, plan.stages.size());
  }
  plan.notes.push_back(fmt::format("{} It travels in the clear.", kCause));
}

void note_surprises(const PlanOptions& options, JobPlan& plan) {
  if (plan.untied_head) {
    plan.notes.emplace_back(
        "config.json ties the head to the embedding, but the checkpoint has a head that differs, and that one is "
        "used.");
  }
  if (options.offload && !uses_gpus(plan)) plan.notes.emplace_back("--offload has no effect on CPU ranks.");
  if (plan.engine.draft != DraftKind::None && plan.max_sequences == 1) {
    plan.notes.emplace_back(
        "--draft has no effect with room for one sequence: each draft token takes a row of --max-sequences.");
  }
  if (plan.engine.draft == DraftKind::None && plan.engine.draft_tokens) {
    plan.notes.emplace_back("--draft-tokens has no effect, since the job has nothing to draft with.");
  }
}

}  // namespace

bool asks_for_stage_across_hosts(const PlanOptions& options, std::span<const int> ranks_of_hosts) {
  if (options.split.empty()) return options.stages && *options.stages < std::ssize(ranks_of_hosts);
  auto stage = options.split.begin();
  for (int64_t left : ranks_of_hosts) {
    while (left > 0 && stage != options.split.end()) left -= stage++->ranks;
    if (left < 0) return true;
  }
  return false;
}

JobPlan make_plan(const ModelDescription& model, std::span<const Placement> placements, const PlanOptions& options) {
  check_placements(placements);
  ModelConfig config = config_of(model);
  check_options(config, options, placements.size());
  check_stages(config, options, static_cast<int>(placements.size()));

  PlanOptions typed = options;
  if (!typed.type) typed.type = model.stored_type.value_or(config.declared_type.value_or(DType::Float32));
  typed.engine.quantisation = quantisation_for(model, options.engine.quantisation);
  const std::optional<DraftSource> drafter = required_drafter(model, config, options.engine.draft);
  if (drafter) config.drafter = std::make_shared<const ModelConfig>(draft_config(config, *drafter));
  if (options.engine.draft == DraftKind::Auto) typed.engine.draft = drafter ? DraftKind::Model : DraftKind::None;
  const PlanInput input(config, placements, std::move(typed));
  JobPlan plan = choose_plan(input);
  if (const std::optional<std::string> limit = exceeded_limit(config, plan)) throw bad_input("{}", *limit);
  if (drafter) {
    describe_drafter(config, *drafter, plan);
  } else if (options.engine.draft == DraftKind::Auto && model.draft) {
    try_draft_layer(input, *model.draft, plan);
  }

  check_encryption(input, plan);

  plan.has_dense_sites = ShardLayout(config).passes(SiteKind::DenseHidden);
  plan.untied_head = model.untied_head;
  plan.quantised_modules = model.quantised_modules;
  plan.adapted_modules = model.adapted_modules;
  note_surprises(options, plan);
  explain_sizes(input, plan);
  if (plan.misfit && options.overcommit) {
    plan.notes.push_back(*plan.misfit + " --overcommit lets the job start, and it may run out of memory.");
    plan.misfit.reset();
  }
  if (plan.misfit) plan.misfit = *plan.misfit + " " + suggest_remedies(input, plan);
  return plan;
}

}  // namespace lockstep
