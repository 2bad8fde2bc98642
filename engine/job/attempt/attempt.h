#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "engine/cluster/protocol/messages.h"
#include "engine/diagnosis/verdicts/diagnose.h"
#include "engine/job/controller.h"
#include "engine/job/task_queue.h"

namespace lockstep {

/// A verdict is new, has been reworded or has cleared. One that concerns a request comes just before its RequestFailed.
struct Diagnosis {
  std::optional<Verdict> verdict;
  bool permanent = false;      ///< These ranks will not move again.
  JobObservation basis;        ///< What the verdict was found from.
  bool outage = false;         ///< The network may be down.
  double backoff_seconds = 0;  ///< It is up, and ranks may take so long to send again. See OutageWatch.
};

/// LeaderCommands may be of any size, and are for an attempt that has reported JobReady.
using AttemptCommand = std::variant<AnswerHostKey, AnswerSecret, ListFolder, StopJob, LeaderCommands>;

/// The last is a JobEnded, which tells of this attempt's end.
using AttemptEvent = std::variant<Event, Diagnosis, RequestAccepted>;

/// It is called on the job's thread, from within the attempt, so it must not call the attempt in turn.
using AttemptSink = std::function<void(AttemptEvent)>;

/// One launch of a job's ranks, from the first login to the end of the last process. It reports what it sees, and knows
/// nothing of open requests or restarts. Only the job's thread calls it, and no call waits or throws.
class Attempt {
 public:
  virtual ~Attempt() = default;

  virtual void handle(AttemptCommand command) = 0;

  /// Call it about ten times a second, with the time since the last call, and with whether the leader has a request.
  virtual void tick(std::chrono::milliseconds elapsed, bool has_work) = 0;
};

/// Starts one, whose other threads reach the job's through the queue. Bad options or a bad hostfile are thrown.
using AttemptFactory = std::function<std::unique_ptr<Attempt>(LaunchJob, TaskQueue&, AttemptSink)>;

}  // namespace lockstep
