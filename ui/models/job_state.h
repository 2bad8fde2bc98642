#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/controller/events.h"
#include "engine/controller/job_options.h"

namespace lockstep::ui {

enum class JobPhase : uint8_t { None, Launching, Ready, Stopping, Ended };

struct RankState {
  RankPlan plan;
  std::optional<RankStatus> status;  ///< The latest; nothing before the first.
  double heard_at_seconds = 0;       ///< When `status` last held anything new.
};

/// All that the window knows of the latest job. It outlasts the job, so that the end can be inspected.
struct JobState {
  JobPhase phase = JobPhase::None;
  double now_seconds = 0;  ///< Since the launch, by this computer's clock.
  JobOptions options;
  std::vector<HostProgress> hosts;  ///< In the order in which they first reported.
  std::optional<JobPlan> plan;
  std::vector<RankState> ranks;  ///< By rank, once there is a plan.
  std::optional<RankReady> model;
  std::optional<Verdict> verdict;
  std::optional<JobEnded> end;

  bool active() const { return phase != JobPhase::None && phase != JobPhase::Ended; }

  /// Whether what the rank last reported may no longer be true.
  bool stale(const RankState& rank) const {
    constexpr double kFreshSeconds = 3;
    return now_seconds - rank.heard_at_seconds > kFreshSeconds;
  }
};

}  // namespace lockstep::ui
