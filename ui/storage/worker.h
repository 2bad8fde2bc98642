#pragma once

#include <QSocketNotifier>
#include <QString>
#include <functional>
#include <thread>

#include "engine/base/queue.h"
#include "engine/os/unique_fd.h"

namespace lockstep::ui {

/// Wakes the GUI thread from any other. Qt's queued calls would too, but ThreadSanitizer cannot follow them.
class WakeFd {
 public:
  explicit WakeFd(std::function<void()> answer);
  void ring() const;

 private:
  UniqueFd event_;
  QSocketNotifier notifier_;
};

/// A thread for what the window must not wait for. Tasks run in the order given.
class Worker {
 public:
  /// Runs on the GUI thread. It may be empty.
  using Reply = std::function<void()>;
  using Task = std::function<Reply()>;
  using FailureHandler = std::function<void(const QString& message)>;

  Worker();

  /// Finishes every task first, so that nothing which is being written is lost.
  ~Worker();

  /// `failed` takes the place of the reply if the task throws. Neither is called once `owner` has gone.
  void run(QObject& owner, Task task, FailureHandler failed);

  /// For a task that has news before its end. What `reply` refers to must outlive this worker.
  void post(Reply reply);

 private:
  Queue<std::function<void()>> tasks_;
  Queue<Reply> replies_;
  WakeFd wake_fd_;
  std::thread thread_;
};

}  // namespace lockstep::ui
