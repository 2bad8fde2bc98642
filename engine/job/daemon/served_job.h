#pragma once

#include <optional>
#include <vector>

#include "engine/job/daemon/batch_service.h"
#include "engine/job/daemon/job_entry.h"
#include "engine/job/daemon/job_record.h"
#include "engine/job/daemon/messages.h"
#include "engine/serving/api_server.h"

namespace lockstep {

/// All that a controller's process keeps for one job: its entry, its state, its API and its batch. For one thread.
class ServedJob {
 public:
  /// Launches it, or throws. `log` takes events from any thread, to be handled like the controller's.
  ServedJob(const std::string& id, LaunchJob order, const std::optional<CarriedSsh>& carried, Controller& controller,
            EventSink log);

  void handle(const Event& event);

  /// Passes on a command that is no launch.
  void send(Command command);

  /// A failure to listen is told in the summary.
  void serve(ServeApi order);
  ApiServer* api() { return api_ ? &*api_ : nullptr; }

  void run_batch(RunBatch order);
  void stop_batch();
  void detach() { identity_.detached = identity_.detached || (entry_ && !ended()); }

  /// Call it a few times a second.
  void tick();

  bool detached() const { return identity_.detached; }
  bool ended() const { return record_.ended(); }
  JobSummary summary() const;
  std::vector<Event> replay() const { return record_.replay(); }

 private:
  Controller& controller_;
  EventSink log_;
  JobSummary identity_;
  std::optional<JobEntry> entry_;  ///< Only a job that runs a model is listed.
  JobRecord record_;
  bool stop_sent_ = false;
  std::optional<ApiServer> api_;
  std::optional<Failure> api_failure_;
  std::optional<BatchService> batch_;
};

}  // namespace lockstep
