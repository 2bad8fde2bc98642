#include "ui/storage/worker.h"

#include <QPointer>

namespace lockstep::ui {

Worker::Worker() {
  pool_.setMaxThreadCount(1);
  connect(
      this, &Worker::replied, this,
      [this] {
        if (const Reply reply = replies_.pop().value_or(nullptr)) reply();
      },
      Qt::QueuedConnection);
}

Worker::~Worker() {
  pool_.waitForDone();
  const std::lock_guard lock(running_);
}

void Worker::run(QObject& owner, Task task, FailureHandler failed) {
  tasks_.push([alive = QPointer(&owner), task = std::move(task), failed = std::move(failed)]() -> Reply {
    Reply reply;
    try {
      reply = task();
    } catch (const std::exception& error) {
      if (failed) reply = [failed, message = QString::fromUtf8(error.what())] { failed(message); };
    }
    return [alive, reply = std::move(reply)] {
      if (alive != nullptr && reply) reply();
    };
  });
  pool_.start([this] {
    const std::lock_guard lock(running_);
    Reply reply = tasks_.pop().value()();
    post(std::move(reply));
  });
}

void Worker::perform(QObject& owner, std::function<void()> task, FailureHandler failed) {
  run(
      owner,
      [task = std::move(task)] {
        task();
        return Reply();
      },
      std::move(failed));
}

void Worker::post(Reply reply) {
  replies_.push(std::move(reply));
  Q_EMIT replied();
}

}  // namespace lockstep::ui
