#pragma once

#include "ui/state/cluster/host_query.h"
#include "ui/state/job/job_state.h"
#include "ui/state/status.h"
#include "ui/storage/worker.h"

namespace lockstep::ui {

/// The plan that a launch would get. The hosts are asked once for each model and choice of hosts; changes to the split
/// and the memory are then planned on this computer.
class PlanPreview : public QObject {
  Q_OBJECT

 public:
  PlanPreview(ControllerFactory ask_hosts, LoginMemory& secrets);

  /// `hosts` stands for the hostfile's content, which the options only name.
  void update(const JobOptions& options, const QString& hosts, HostQuery::Manner manner = HostQuery::Manner::Quiet);

  /// What the hosts have said is out of date, so the next update asks them again.
  void expire();

  /// Says that the hosts are asked only once the user wants it.
  void await_consent();

  /// A job that has its plan and has not started.
  const JobState& state() const { return state_; }

  /// Why there is no plan; empty if there is one.
  const Status& status() const { return status_; }
  HostQuery& query() { return query_; }

 Q_SIGNALS:
  void changed();

 private:
  void apply(const Event& event);
  void replan();
  void show(Status status);

  QString subject_;  ///< All that the hosts' answer depends on.
  std::optional<JobPlanned> answer_;
  JobState state_;
  Status status_;
  int serial_ = 0;
  HostQuery query_;
  Worker planner_;
};

}  // namespace lockstep::ui
