#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/job/events.h"
#include "engine/job/job_options.h"

namespace lockstep::ui {

struct RankState {
  RankPlan plan;
  std::optional<RankStatus> status;  ///< The latest; nothing before the first.
  double heard_at_seconds = 0;       ///< When `status` last held anything new.
  int64_t peak_bytes = 0;            ///< Of used_bytes().

  /// As last measured: a GPU's memory in use by all processes, or a CPU rank's own RAM.
  std::optional<int64_t> used_bytes() const {
    if (!status || !status->memory) return std::nullopt;
    if (plan.device.kind == DeviceKind::Cuda) return status->memory->used_bytes;
    return status->process == ProcessState::Exited ? std::nullopt : status->memory->process_bytes;
  }

  /// The collective at which the rank stands, or null before its first step.
  const Record* position() const {
    return status && !status->recorder.records.empty() ? &status->recorder.records.back() : nullptr;
  }
};

/// All that the window knows of a job. It outlasts the job, so that the end can be inspected. While the job has no
/// verdict of its own, `verdict` may hold one about a request, until that is dismissed.
struct JobState : JobStatus {
  double now_seconds = 0;  ///< Since the launch, by this computer's clock.
  JobOptions options;
  std::vector<HostProgress> hosts;  ///< In the order in which they first reported.
  std::vector<HostCheck> warnings;
  std::optional<JobPlan> plan;
  std::vector<RankState> ranks;  ///< By rank, once there is a plan.
  std::optional<RankReady> model;
  std::optional<JobEnded> end;
  double tokens_per_second = 0;  ///< Of all requests: the window's, the API's and a batch's.

  bool active() const { return phase != JobPhase::None && phase != JobPhase::Ended; }

  /// Whether what the rank last reported may no longer be true.
  bool stale(const RankState& rank) const {
    constexpr double kFreshSeconds = 3;
    return now_seconds - rank.heard_at_seconds > kFreshSeconds;
  }

  bool is_current(const RankState& rank) const { return active() && rank.status && !stale(rank); }

  void adopt(const JobPlan& planned) {
    plan = planned;
    ranks.clear();
    for (const RankPlan& rank : planned.ranks) ranks.push_back({.plan = rank});
  }
};

}  // namespace lockstep::ui
