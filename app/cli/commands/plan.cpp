#include <nlohmann/json.hpp>

#include "app/cli/commands.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/terminal.h"
#include "app/cli/terminal/text_format.h"
#include "engine/base/units.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/speed.h"
#include "engine/job/launch/placement.h"

namespace lockstep::cli {
namespace {

constexpr size_t kTextColumns = 5;

std::string link_table(const JobPlan& plan) {
  if (plan.links.empty()) return "";
  std::vector<std::vector<std::string>> rows{{"Link", "Over", "Transfers a token", "Bytes a token"}};
  for (const LinkPlan& link : plan.links) {
    const Range ranks = link.ranks;
    rows.push_back({link.is_stage_transfer ? fmt::format("rank {} to {}", ranks.begin, ranks.end)
                                           : fmt::format("among ranks {}–{}", ranks.begin, ranks.end - 1),
                    fmt::format("{}{}", to_string(link.kind), link.is_in_clear ? ", in the clear" : ""),
                    std::to_string(link.transfers_per_token), format_bytes(link.bytes_per_token)});
  }
  return format_table(rows, 2) + "\n";
}

std::string sizes_table(const JobPlan& plan) {
  const SizeReasons& why = plan.reasons;
  return format_table({{fmt::format("Tuned for {}", to_string(plan.tuned_for)), "Chosen", "Why"},
                       {"--context", format_count(plan.context), why.context},
                       {"--kv-tokens", format_count(plan.kv_tokens), why.kv_tokens},
                       {"--max-sequences", format_count(plan.max_sequences), why.max_sequences},
                       {"--step-tokens", format_count(plan.step_tokens), why.step_tokens}},
                      3);
}

std::string drafter_line(const JobPlan& plan) {
  if (!plan.drafter) return "";
  const DraftPlan& drafter = *plan.drafter;
  return fmt::format(
      "The draft {} has {} of rank {}'s total, serves {} tokens of context, and takes {:.0f}% of a step for a guess.\n",
      drafter.source.is_own_layer() ? "layer" : "model", format_bytes(drafter.bytes), plan.leader(),
      format_count(drafter.context), drafter.pass_cost * 100);
}

std::string plan_table(const JobPlan& plan) {
  std::vector<std::vector<std::string>> rows{{"Rank", "Host", "Device", "Stage", "Layers", "Weights", "KV cache",
                                              "Workspace", "Overhead", "Total", "Capacity"}};
  const bool offloads = offloaded_bytes(plan) > 0;
  if (offloads) rows.back().insert(rows.back().end(), {"Offloaded", "Host memory"});
  for (const RankPlan& rank : plan.ranks) {
    const MemoryPlan& memory = rank.memory;
    const Range layers = plan.stages[rank.stage].layers;
    rows.push_back(
        {std::to_string(rank.rank), rank.host, label(rank.device), std::to_string(rank.stage),
         layers.size() == 1 ? std::to_string(layers.begin) : fmt::format("{}–{}", layers.begin, layers.end - 1)});
    for (const int64_t bytes : {memory.weight_bytes, memory.kv_bytes, memory.workspace_bytes, memory.overhead_bytes,
                                memory.total_bytes(), memory.capacity_bytes}) {
      rows.back().push_back(format_bytes(bytes));
    }
    if (offloads) {
      rows.back().push_back(fmt::format("{} layers", rank.offloaded_layers));
      rows.back().push_back(format_bytes(memory.host_bytes));
    }
  }
  return fmt::format(
      "{}\n{}{}\n{}{}; a context of {} tokens; {} KV cache of {}; up to {} sequences and {} tokens in a step.\n"
      "Estimate, from {} rates: {} for one sequence, and {} for a batch.\n{}{}\n",
      format_table(rows, kTextColumns), link_table(plan), sizes_table(plan), to_string(plan.type),
      plan.is_quantised() ? fmt::format(" with {} weights", plan.weights_name()) : "", format_count(plan.context),
      plan.engine.fp8_cache ? "an fp8" : "a", format_count(plan.kv_tokens), format_count(plan.max_sequences),
      format_count(plan.step_tokens), plan.is_measured() ? "measured" : "assumed",
      describe_speed(plan.estimated_tokens_per_second), describe_speed(plan.estimated_batch_tokens_per_second),
      drafter_line(plan), fits(plan) ? "The job fits." : "The job does not fit.");
}

/// With --gpu-memory, no host is asked.
JobPlan find_plan(const SessionOptions& options) {
  if (!options.job.plan.gpu_memory_bytes) return JobSession(options, LaunchGoal::Plan).await<JobPlanned>().plan;
  JobPlan plan = plan_offline(options.job);
  for (const std::string& note : plan.notes) terminal().note(note);
  return plan;
}

}  // namespace

void plan_command(Subcommand& command) {
  auto& options = command.make<SessionOptions>();
  options.declare(command);

  command.run = [&] {
    const JobPlan plan = find_plan(options);
    terminal().print(options.json ? line_of(plan_fields(plan)) + "\n" : plan_table(plan));
    if (plan.misfit) throw Error(ErrorKind::BadInput, *plan.misfit);
  };
}

}  // namespace lockstep::cli
