#pragma once

#include <QElapsedTimer>
#include <QObject>
#include <QTimer>
#include <functional>
#include <mutex>

#include "engine/job/controller.h"

namespace lockstep::ui {

/// Carries a controller's events to the GUI thread, in batches. What arrives unasked is bounded: telemetry replaces the
/// one that is still queued, and a flood of log lines is counted instead of kept.
class ControllerLink : public QObject {
  Q_OBJECT

 public:
  /// An event, or other news as a call to make in its turn.
  using Message = std::variant<Event, std::function<void()>>;
  using Sink = std::function<void(Message)>;

  ControllerLink();

  /// For a new controller, which must be destroyed before this link. Nothing more is heard from earlier sinks.
  Sink open_sink();

  /// Delivers what is queued now. It happens by itself, up to twenty times a second.
  void drain();

 Q_SIGNALS:
  void received(const lockstep::Event& event);
  void drained();
  void arrived();  ///< On the controller's thread, at the first message of a batch.

 private:
  void push(int generation, Message message);

  std::mutex mutex_;
  std::vector<Message> messages_;
  int log_lines_ = 0;
  int generation_ = 0;
  QElapsedTimer since_drain_;
  QTimer pace_;
};

}  // namespace lockstep::ui
