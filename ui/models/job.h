#pragma once

#include <QElapsedTimer>
#include <QObject>
#include <QTimer>
#include <functional>
#include <memory>

#include "engine/controller/controller.h"
#include "ui/models/job_state.h"

namespace lockstep::ui {

using ControllerFactory = std::function<std::unique_ptr<Controller>(EventSink)>;

/// The window's side of the controller: sends commands, and folds the events into a JobState. GUI thread only, and
/// nothing but the destructor waits.
class Job : public QObject {
  Q_OBJECT

 public:
  Job(const ControllerFactory& make_controller, QObject* parent);
  ~Job() override;

  const JobState& state() const { return state_; }

  /// Does nothing while a job is active.
  void launch(JobOptions options);

  /// A second call cuts short the moment that the ranks get to end by themselves.
  void stop();

  /// Stops the job if it runs, and launches it again. A drill is not repeated.
  void restart();

  void dismiss_verdict();
  void send(Command command);

 Q_SIGNALS:
  /// A new job has replaced the last one's state.
  void launched();

  /// For each event in order, once the state reflects it.
  void received(const lockstep::Event& event);

  /// At most once for a batch of events.
  void changed();

 private:
  class Inbox;

  void drain();
  bool apply(const Event& event);
  void apply_progress(const HostProgress& progress);
  void apply_telemetry(const Telemetry& telemetry);

  JobState state_;
  bool restarting_ = false;
  double announced_at_seconds_ = 0;
  QElapsedTimer clock_;
  QTimer drain_timer_;
  std::unique_ptr<Inbox> inbox_;
  std::unique_ptr<Controller> controller_;  ///< Last, since its thread writes to the inbox until it is destroyed.
};

}  // namespace lockstep::ui
