#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "engine/detached/job_summary.h"
#include "engine/serving/api_server.h"

namespace lockstep {

/// The HTTP API of a job that nobody may be watching. It gives open calls the verdict of a stall that outlasts its
/// grace, and serves again at the same address if the job then moves or is restarted.
class ApiService {
 public:
  /// `state` is the job's so far. A failure to listen is not thrown, but described.
  ApiService(Controller& controller, ApiOptions options, FaultOptions faults, const std::vector<Event>& state);

  void handle(const Event& event);

  /// Call it a few times a second.
  void tick();

  void describe(JobSummary& summary) const;
  bool serves() const { return server_.has_value(); }

 private:
  using Clock = std::chrono::steady_clock;

  void listen();
  void judge(const VerdictChanged& change);

  Controller& controller_;
  ApiOptions options_;
  FaultOptions faults_;
  std::optional<JobPlanned> planned_;
  std::optional<JobReady> ready_;
  std::optional<Verdict> stall_;
  Clock::time_point stall_named_;
  bool given_up_ = false;
  std::optional<Failure> failure_;
  std::optional<ApiServer> server_;
};

}  // namespace lockstep
