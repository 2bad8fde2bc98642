#include "ui/state/job/memory_use.h"

#include <algorithm>

#include "ui/state/job/job_state.h"

namespace lockstep::ui {

MemoryUse planned_use(const MemoryPlan& plan) {
  return {plan.weight_bytes, 0, plan.kv_bytes, plan.workspace_bytes, plan.overhead_bytes, 0};
}

std::optional<MemoryUse> present_use(const JobState& job, const RankState& rank) {
  if (!job.plan || !rank.status || !rank.status->memory || !job.is_current(rank) || !rank.used_bytes()) {
    return std::nullopt;
  }
  MemoryUse use = planned_use(rank.plan.memory);
  // Every rank holds the same pages, and only the leader counts them.
  if (const std::optional<RankStatus>& leader = job.ranks.at(job.plan->leader()).status; leader) {
    const double share = static_cast<double>(leader->recorder.kv_tokens_used) / std::max(job.plan->kv_tokens, 1);
    use[KvUsed] = static_cast<int64_t>(static_cast<double>(use[KvReserved]) * std::min(share, 1.0));
    use[KvReserved] -= use[KvUsed];
  }
  if (rank.plan.device.kind == DeviceKind::Cpu) return use;

  const DeviceUsage& usage = *rank.status->memory;
  const int64_t assumed = rank.status->process == ProcessState::Exited ? 0 : rank.plan.memory.total_bytes();
  int64_t own = std::min(usage.process_bytes.value_or(assumed), usage.used_bytes);
  use[OtherProcesses] = usage.used_bytes - own;
  for (const MemoryPart part : {Weights, KvUsed, KvReserved, Workspace}) {
    use[part] = std::min(use[part], own);
    own -= use[part];
  }
  use[Overhead] = own;
  return use;
}

}  // namespace lockstep::ui
