#pragma once

#include <QObject>
#include <stop_token>

#include "engine/job/controller.h"
#include "ui/state/status.h"
#include "ui/storage/worker.h"

namespace lockstep::ui {

class Session;

/// Replays the conversation's last prompt on other splits, to find a rank that computes wrongly. The replays need the
/// job's devices, so the job is stopped first.
class Audit : public QObject {
  Q_OBJECT

 public:
  explicit Audit(Session& session);
  ~Audit() override;

  /// Why no audit can start; empty if one can.
  QString obstacle() const;
  void start();
  void cancel();
  bool running() const { return running_; }

  /// Its progress, and then its finding. Empty before the first.
  const Status& status() const { return status_; }

  /// Answers a login's question.
  void send(Command command);

 Q_SIGNALS:
  void changed();

  /// While a replay starts.
  void received(const lockstep::Event& event);
  void found_fault(const QString& incident_file);

 private:
  void replay_when_stopped();
  void show(Status status, bool running);

  Session& session_;
  std::optional<std::pair<JobOptions, Request>> order_;  ///< While it waits for the job to end.
  bool running_ = false;
  Status status_;
  std::stop_source stop_;
  std::weak_ptr<Controller> controller_;
  Worker worker_;
};

}  // namespace lockstep::ui
