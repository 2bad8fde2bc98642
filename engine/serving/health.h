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

/// Works out the Health from the job's events and the ends of calls. Its owner guards it.
class HealthMonitor {
 public:
  void handle(const Event& event);
  void note_answered_call() { nonfinite_calls_ = 0; }
  void note_nonfinite_call() { ++nonfinite_calls_; }

  /// No further call is admitted.
  void drain() { draining_ = true; }

  /// Gives up on open calls too: with the verdict, or else because the server stops.
  void close(const std::optional<Verdict>& verdict);
  bool is_closed() const { return job_.state == Health::State::Failed || job_.state == Health::State::Stopping; }

  Health health() const;

 private:
  void judge(const VerdictChanged& change);

  Health job_;
  bool draining_ = false;
  int nonfinite_calls_ = 0;  ///< In a row.
  std::optional<Verdict> nonfinite_verdict_;
};

}  // namespace lockstep
