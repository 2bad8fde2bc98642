#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>

#include "engine/job/controller.h"
#include "engine/job/daemon/job_summary.h"

namespace lockstep {

/// Passes commands on to a controller, and keeps count of the requests among them. For any threads.
class RequestTally final : public Controller {
 public:
  explicit RequestTally(Controller& controller) : controller_(controller) {}

  void send(Command command) override;

  /// Takes every event of the job.
  void handle(const Event& event);

  void cancel_all();

  /// Fills in the tokens and sequences.
  void describe(JobSummary& summary) const;

 private:
  struct Open {
    int64_t unfinished = 0;
    std::set<int> running;  ///< The sequences among those that have a token.
  };

  Controller& controller_;
  mutable std::mutex mutex_;
  std::map<RequestId, Open> open_;
  int64_t generated_tokens_ = 0;
};

}  // namespace lockstep
