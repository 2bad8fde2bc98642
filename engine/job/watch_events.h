#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/diagnosis/recorder/rank_status.h"
#include "engine/diagnosis/verdicts/diagnose.h"

/// The events that tell how a running job fares.
namespace lockstep {

/// The latest of each rank that has reported, about ten times a second. It supersedes the one before.
struct Telemetry {
  std::vector<RankStatus> ranks;
};

/// The verdict is new, has a newer wording (waiting times grow), or has cleared. The job is kept as it is until
/// StopJob, so that it can be inspected. Only Stalled, Transport and Unreachable (while the channel is open) can clear,
/// and requests outlast those. Slow is a warning, which clears too. A NonFinite verdict comes just before the
/// RequestFailed that it explains, and the job carries on. The other kinds fail every open request and every later one,
/// unless a supervisor keeps them for a restart.
struct VerdictChanged {
  std::optional<Verdict> verdict;
  bool permanent = false;               ///< The job cannot carry on, and will not restart by itself.
  std::optional<std::string> incident;  ///< The file that was written for it.
  std::optional<JobObservation> basis;  ///< What it was found from. A supervisor takes this out.
  bool outage = false;                  ///< The network may be down, which has a grace of its own.
  double backoff_seconds = 0;           ///< It is up, and ranks may take so long to send again. See OutageWatch.
};

/// The job's processes are being replaced, and its verdict is void. HostProgress, JobPlanned and JobReady follow as in
/// a launch, or else a permanent verdict.
struct JobRestarting {
  int attempt = 1;     ///< Against FaultOptions::restart_limit. 0 if it does not count.
  std::string reason;  ///< For the user: why, and what is left out.
};

}  // namespace lockstep
