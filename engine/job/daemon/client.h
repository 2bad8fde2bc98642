#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/base/overloaded.h"
#include "engine/job/controller.h"
#include "engine/job/daemon/job_summary.h"
#include "engine/serving/api_server.h"

namespace lockstep {

/// They are called in order, from the client's own thread, and must not wait.
struct JobHandlers {
  EventSink event;
  std::function<void(const JobSummary&)> summary;  ///< Optional. At every change, and once a second.

  /// Optional. Once after attach_to_job(): when the present state has been given, or after the JobEnded of a failure.
  std::function<void(bool succeeded)> attached;
};

/// Whoever is behind may skip such an event, and loses at most a log line.
inline bool can_be_spared(const Event& event) {
  return holds_any_of<Telemetry, LogLine, HostProgress, PrefillProgress>(event);
}

/// A controller that runs in a process of its own, here or on a host.
///
/// A job that this client launches is its own, and is stopped when the client is destroyed or killed, until detach().
/// A detached job, or one that it attached to, carries on; only the client's open requests are cancelled. Request ids
/// need be unique only within one client, and are below kIdsPerBlock. If the controller cannot be reached any more,
/// open requests fail and a JobEnded says why. After any JobEnded, a LaunchJob starts a job of the client's own again.
class JobClient : public Controller {
 public:
  /// Lets the job outlive this client, which keeps following it and may be destroyed at once. A summary confirms it.
  virtual void detach() = 0;

  /// Turns the HTTP API of the present job on, or with nothing off. It runs beside the controller, so it is detached
  /// with the job. A summary brings its address, or why there is none.
  virtual void serve(std::optional<ApiOptions> options) = 0;

  /// Has the present job answer a batch in the same way; `options.job` is filled in. A detached job without the API
  /// ends its ranks when the batch has ended.
  virtual void run_batch(BatchOptions options) = 0;

  /// Cancels the batch's open requests, and keeps the job. The batch ends without a failure.
  virtual void stop_batch() = 0;
};

/// No process starts before the first LaunchJob. `lockstep` must lie beside `node_program`.
std::unique_ptr<JobClient> open_job_client(std::filesystem::path node_program, JobHandlers handlers,
                                           ControllerPlace place = {});

/// Follows a job that find_jobs() has listed. After the login's events comes a summary, and then the present state as
/// the events that led to it: hosts, plan, readiness, recent logs, telemetry, the status, an open question,
/// and the end. Later jobs of this client's own have their controller on this computer.
std::unique_ptr<JobClient> attach_to_job(std::filesystem::path node_program, JobHandlers handlers,
                                         ControllerPlace place, std::string id);

}  // namespace lockstep
