#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/diagnosis/verdicts/verdict.h"

namespace lockstep {

/// A job reports the middle three. The others are for whoever keeps its status: before the first, and after JobEnded.
enum class JobPhase : uint8_t { None, Launching, Ready, Stopping, Ended };

enum class JobCondition : uint8_t {
  Sound,    ///< A verdict is at most a warning.
  Stalled,  ///< It stands still, and may yet move or restart by itself.
  Overdue,  ///< It has stood still beyond its grace, and does not restart by itself. It may still move.
  Failed,   ///< It cannot carry on. Requests wait: RestartJob resumes them, and StopJob fails them with the verdict.
};

/// How long a stall is left to clear.
struct Grace {
  int number = 0;  ///< It changes whenever the time begins anew.
  double seconds = 0;
  bool is_for_outage = false;     ///< The network may be down.
  bool includes_backoff = false;  ///< The network is up again, and TCP has yet to notice.

  bool operator==(const Grace&) const = default;
};

/// The job's processes are being replaced. HostProgress, JobPlanned and JobReady follow as in a launch, unless the job
/// fails.
struct JobRestarting {
  int attempt = 1;            ///< Against FaultOptions::restart_limit. 0 if it does not count.
  std::string circumstances;  ///< Why, and what is left out: "after the verdict 'exited'." It may be empty.

  std::string sentence() const { return circumstances.empty() ? "Restarting." : "Restarting " + circumstances; }
};

/// How a job fares. The job alone works this out, and sends it whole whenever it changes, a verdict's wording too.
/// Ranks that have a verdict are kept until StopJob or a restart, so that they can be inspected.
struct JobStatus {
  JobPhase phase = JobPhase::None;
  JobCondition condition = JobCondition::Sound;
  std::optional<Verdict> verdict;        ///< There is one unless the job is sound.
  std::optional<std::string> incident;   ///< The verdict's file, which is on the disk already.
  std::optional<Grace> grace;            ///< Of a stall.
  std::optional<JobRestarting> restart;  ///< While one is under way.

  bool halted() const { return condition != JobCondition::Sound; }
  bool failed() const { return condition == JobCondition::Failed; }

  /// Whoever waits for an answer should take the verdict instead.
  bool given_up() const { return condition >= JobCondition::Overdue; }
};

}  // namespace lockstep
