#pragma once

#include <optional>
#include <vector>

#include "engine/job/daemon/job_summary.h"
#include "engine/job/recovery/stall_clock.h"
#include "engine/serving/api_server.h"

namespace lockstep {

/// The HTTP API of a job that nobody may be watching. It gives open calls the verdict of a stall that outlasts its
/// grace, and serves again if the job then moves or is restarted.
class ApiService {
 public:
  /// `state` is the job's so far. A failure to listen is not thrown, but described.
  ApiService(Controller& controller, ApiOptions options, JobOptions job, const std::vector<Event>& state);

  void handle(const Event& event);

  /// Call it a few times a second.
  void tick();

  void describe(JobSummary& summary) const;
  bool serves() const { return server_.has_value(); }

 private:
  JobOptions job_;
  std::optional<JobReady> ready_;
  StallClock clock_;
  bool given_up_ = false;
  std::optional<Failure> failure_;
  std::optional<ApiServer> server_;
};

}  // namespace lockstep
