#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <vector>

#include "engine/diagnosis/verdicts/diagnose.h"
#include "engine/job/attempt/attempt.h"
#include "engine/job/attempt/outage_watch.h"

namespace lockstep {

/// Keeps what is known of an attempt's ranks, and reports it as telemetry and diagnoses.
class RankWatch {
 public:
  RankWatch(JobPlan plan, bool spans_hosts, const FaultOptions& options, AttemptSink sink);

  const JobPlan& plan() const { return plan_; }

  /// The one that stands now, unless it is only a warning.
  const std::optional<Verdict>& verdict() const { return verdict_; }

  /// A rank outside the plan is an environment error.
  void observe(RankStatus status);
  void observe_work(bool has_work) { has_work_ = has_work; }
  void observe_link(Range ranks, std::chrono::duration<double> silence, bool closed, bool is_local);

  /// It explains whatever then becomes of the job, unless that had failed before.
  void observe_quit(Range ranks, const AgentQuit& quit);

  /// Whether the links between the hosts are to be probed, and the result: a sentence for each broken one.
  bool needs_probe() const { return outage_.needs_probe(); }
  void observe_probe(std::vector<std::string> broken_links);

  /// Holds back the failure of a request that met NaN or infinity, until reports can say where that arose.
  void explain(RequestFailed failure);

  /// Publishes what has changed since the last time.
  void review();

  /// Releases what explain() holds, for a job that is stopping.
  void conclude() { release_nonfinite(Clock::time_point::max()); }

 private:
  using Clock = std::chrono::steady_clock;
  struct Unexplained {
    RequestFailed failure;
    Clock::time_point deadline;
  };

  void publish_telemetry();
  void update_verdict(std::optional<Verdict> latest);
  void update_warning(std::optional<Verdict> latest);
  bool is_outage() const;
  bool is_permanent(const Verdict& verdict) const;
  void release_nonfinite(Clock::time_point now);

  JobPlan plan_;
  AttemptSink sink_;
  JobObservation seen_;
  bool fresh_ = false;
  bool has_work_ = false;
  OutageWatch outage_;
  bool outage_published_ = false;
  std::optional<Verdict> verdict_;
  std::optional<Verdict> warning_;  ///< It stands only while no verdict does.
  Clock::time_point warning_seen_;
  std::deque<Unexplained> unexplained_;
};

}  // namespace lockstep
