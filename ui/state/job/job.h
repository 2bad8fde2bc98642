#pragma once

#include <QObject>
#include <QTimer>
#include <memory>

#include "engine/job/daemon/job_summary.h"
#include "ui/state/job/controller_link.h"
#include "ui/state/job/job_state.h"
#include "ui/state/job/services.h"
#include "ui/storage/worker.h"

namespace lockstep::ui {

/// The window's side of a job: sends commands, and folds the events into a JobState. GUI thread only, and nothing but
/// the destructor waits.
class Job : public QObject {
  Q_OBJECT

 public:
  explicit Job(const Services& services);
  ~Job() override;

  const JobState& state() const { return state_; }

  /// The latest, with the API's address, the batch's progress and the open sequences; empty before the first.
  const JobSummary& summary() const { return summary_; }

  /// Whether the job would outlast the window.
  bool detached() const { return summary_.detached; }
  JobClient& client() { return *client_; }
  ControllerLink& link() { return link_; }

  // These two do nothing while a job is active.
  void launch(JobOptions options);
  void attach(const ControllerPlace& place, const JobSummary& job);

  /// A second call cuts short the moment that the ranks get to end by themselves.
  void stop();

  /// Replaces the job's ranks, and open answers carry on. A job that has ended is launched again, without its drill.
  void restart(const RestartJob& order = {});

  /// Lets the job run on, and leaves it once its controller has confirmed that.
  void detach();

  void dismiss_verdict();
  void send(Command command);

 Q_SIGNALS:
  /// Another job's state, or none, has replaced the last one's.
  void launched();

  /// The window has let go of a job that runs on.
  void left(const QString& id);

  /// For each event in order, once the state reflects it.
  void received(const lockstep::Event& event);

  /// At most once for a batch of events, and once a second while the job is active and nothing happens.
  void changed();

 private:
  void replace_client(const std::function<std::unique_ptr<JobClient>(JobHandlers)>& make_client);
  void begin(JobPhase phase, JobOptions options);
  void leave();
  void apply(const Event& event);
  void apply_status(const JobStatus& status);
  void apply_progress(const HostProgress& progress);
  bool apply_telemetry(const Telemetry& telemetry);
  void apply_summary(const JobSummary& summary);
  void announce();

  const Services& services_;
  JobState state_;
  JobSummary summary_;
  bool unannounced_ = false;
  bool leaving_ = false;
  bool stop_sent_ = false;
  double launched_at_seconds_ = 0;
  double announced_at_seconds_ = 0;
  double counted_at_seconds_ = 0;
  std::optional<int64_t> counted_tokens_;  ///< Nothing before the first summary.
  QTimer tick_;
  ControllerLink link_;
  Worker reaper_;  ///< Destroys clients, which may wait.
  std::shared_ptr<JobClient> client_;
};

}  // namespace lockstep::ui
