#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "engine/job/daemon/job_summary.h"
#include "engine/job/events.h"

namespace lockstep {

/// The present state of a job, kept as the few events that a newcomer needs. Its size is bounded.
class JobRecord {
 public:
  void note(const Event& event);
  void note_answer() { question_.reset(); }
  void note_stop() { stopping_ = true; }

  /// In an order in which they could have happened.
  std::vector<Event> replay() const;

  /// Fills in the standing, its detail, the ranks and the verdict.
  void describe(JobSummary& summary) const;

  bool ended() const { return end_.has_value(); }

 private:
  /// What a restart begins afresh.
  struct Attempt {
    std::optional<JobRestarting> restart;
    std::vector<HostProgress> hosts;
    std::vector<HostSurveyed> surveys;
    std::vector<HostCheck> checks;
    std::optional<JobPlanned> planned;
    std::optional<JobReady> ready;
    std::optional<Telemetry> telemetry;
    std::optional<VerdictChanged> verdict;
  };

  void note_verdict(const VerdictChanged& change);
  JobStanding standing() const;

  Attempt attempt_;
  std::deque<LogLine> logs_;
  std::optional<Event> question_;
  std::optional<JobEnded> end_;
  bool stopping_ = false;
};

}  // namespace lockstep
