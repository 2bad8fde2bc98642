#include "app/cli/job_session.h"
#include "app/cli/json_format.h"
#include "app/cli/subcommand.h"
#include "app/cli/terminal.h"
#include "engine/base/units.h"
#include "engine/controller/placement.h"

namespace lockstep::cli {
namespace {

constexpr size_t kTextColumns = 5;

std::string plan_table(const JobPlan& plan) {
  std::vector<std::vector<std::string>> rows{{"Rank", "Host", "Device", "Stage", "Layers", "Weights", "KV cache",
                                              "Workspace", "Overhead", "Total", "Capacity"}};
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
  }
  return fmt::format(
      "{}\n{}; a context of {} tokens; a KV cache of {}; up to {} sequences and {} tokens in a step.\n{}\n",
      format_table(rows, kTextColumns), to_string(plan.type), format_count(plan.context), format_count(plan.kv_tokens),
      format_count(plan.max_sequences), format_count(plan.step_tokens),
      plan.misfit ? "The job does not fit." : "The job fits.");
}

class Plan final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override { options_.declare(options); }

  void run() override {
    const JobPlan plan = options_.job.plan.gpu_memory_bytes ? assume() : ask_hosts();
    terminal().print(options_.json ? plan_json(plan) + "\n" : plan_table(plan));
    if (plan.misfit) throw Error(ErrorKind::BadInput, *plan.misfit);
  }

 private:
  JobPlan assume() const {
    JobPlan plan = plan_offline(options_.job);
    for (const std::string& note : plan.notes) terminal().note(note);
    return plan;
  }

  JobPlan ask_hosts() const { return JobSession(options_, /*plan_only=*/true).await<JobPlanned>().plan; }

  SessionOptions options_;
};

}  // namespace

std::unique_ptr<Subcommand> plan_command() { return std::make_unique<Plan>(); }

}  // namespace lockstep::cli
