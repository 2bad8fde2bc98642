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

  /// In an order in which they could have happened.
  std::vector<Event> replay() const;

  /// Fills in the standing, its detail, the ranks, the verdict and the counts.
  void describe(JobSummary& summary) const;

  const JobStatus& status() const { return status_; }
  const std::optional<JobPlanned>& planned() const { return attempt_.planned; }
  const std::optional<JobReady>& ready() const { return attempt_.ready; }
  const std::optional<Telemetry>& telemetry() const { return attempt_.telemetry; }
  const std::deque<LogLine>& logs() const { return logs_; }
  const std::optional<JobEnded>& end() const { return end_; }
  bool ended() const { return end_.has_value(); }

 private:
  /// What a restart begins afresh.
  struct LatestAttempt {
    std::vector<HostProgress> hosts;
    std::vector<HostSurveyed> surveys;
    std::vector<HostCheck> checks;
    std::optional<JobPlanned> planned;
    std::optional<JobReady> ready;
    std::optional<Telemetry> telemetry;
  };

  JobStanding standing() const;

  JobStatus status_{JobPhase::Launching};
  RequestCounts counts_;
  LatestAttempt attempt_;
  std::deque<LogLine> logs_;
  std::optional<Event> question_;
  std::optional<JobEnded> end_;
};

}  // namespace lockstep
