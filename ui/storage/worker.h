#pragma once

#include <QObject>
#include <QString>
#include <QThreadPool>
#include <functional>
#include <mutex>

#include "engine/base/queue.h"

namespace lockstep::ui {

/// A thread for what the window must not wait for. Tasks run in the order given.
class Worker : public QObject {
  Q_OBJECT

 public:
  /// Runs on the GUI thread. It may be empty.
  using Reply = std::function<void()>;
  using Task = std::function<Reply()>;
  using FailureHandler = std::function<void(const QString& message)>;

  Worker();

  /// Finishes every task first, so that nothing which is being written is lost.
  ~Worker() override;

  /// `failed`, if there is one, takes the place of the reply if the task throws. Neither is called once `owner` has
  /// gone.
  void run(QObject& owner, Task task, FailureHandler failed = {});

  /// The same for a task without a reply.
  void perform(QObject& owner, std::function<void()> task, FailureHandler failed = {});

  /// For a task that has news before its end. What `reply` refers to must outlive this worker.
  void post(Reply reply);

 Q_SIGNALS:
  void replied();

 private:
  // Calls cross threads in these and not inside Qt's events, whose locks ThreadSanitizer cannot see.
  Queue<Task> tasks_;
  Queue<Reply> replies_;
  std::mutex running_;  ///< Held for a task and its signal. It shows ThreadSanitizer that the last one is over.
  QThreadPool pool_;
};

}  // namespace lockstep::ui
