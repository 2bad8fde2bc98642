#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/job/events.h"
#include "engine/serving/http/api_error.h"

namespace lockstep {

/// Whether the job answers calls, and if not, why.
struct Health {
  enum class State : uint8_t {
    Loading,
    Restarting,
    Ready,
    Failing,  ///< The job runs, but call after call ends with NaN or infinity.
    Stalled,
    Failed,
    Stopping,
  };

  State state = State::Loading;
  std::optional<Verdict> verdict;  ///< If it is failing, has stalled or has failed.
  std::vector<LeftOutDevice> left_out;

  /// Calls wait through a restart. A failing job takes them, since only a call can show that it is well again.
  bool admits_calls() const { return state == State::Ready || state == State::Restarting || state == State::Failing; }

  /// What a call is told otherwise.
  ApiError refusal() const;

  /// The body of /health. Without `details` it has only the status.
  std::string to_json(bool details) const;
};

/// Puts the job's status into the API's terms, and adds what only the server knows. Its owner guards it.
class HealthMonitor {
 public:
  void handle(const Event& event);
  void note_answered_call() { nonfinite_calls_ = 0; }
  void note_nonfinite_call() { ++nonfinite_calls_; }

  /// No further call is admitted.
  void drain() { draining_ = true; }

  /// The server stops, so open calls get no answer either.
  void close();
  bool is_closed() const { return job_.given_up() || job_.phase >= JobPhase::Stopping; }

  Health health() const;

 private:
  JobStatus job_;
  std::vector<LeftOutDevice> left_out_;
  bool draining_ = false;
  int nonfinite_calls_ = 0;  ///< In a row.
  std::optional<Verdict> nonfinite_verdict_;
};

}  // namespace lockstep
