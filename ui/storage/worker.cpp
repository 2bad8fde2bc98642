#include "ui/storage/worker.h"

#include <QPointer>

#include <sys/eventfd.h>

#include "engine/base/error.h"

namespace lockstep::ui {

WakeFd::WakeFd(std::function<void()> answer)
    : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), notifier_(event_.get(), QSocketNotifier::Read) {
  if (!event_) throw system_error("Cannot make an event descriptor");
  QObject::connect(&notifier_, &QSocketNotifier::activated, &notifier_, [this, answer = std::move(answer)] {
    eventfd_t rings = 0;
    if (::eventfd_read(event_.get(), &rings) == 0) answer();
  });
}

void WakeFd::ring() const { ::eventfd_write(event_.get(), 1); }

Worker::Worker()
    : wake_fd_([this] {
        while (const std::optional<Reply> reply = replies_.pop()) (*reply)();
      }),
      thread_([this] {
        while (true) {
          const auto task = tasks_.pop(std::chrono::hours(1));
          if (task && !*task) return;
          if (task) (*task)();
        }
      }) {}

Worker::~Worker() {
  tasks_.push({});
  thread_.join();
}

void Worker::run(QObject& owner, Task task, FailureHandler failed) {
  tasks_.push([this, alive = QPointer(&owner), task = std::move(task), failed = std::move(failed)] {
    Reply reply;
    try {
      reply = task();
    } catch (const std::exception& error) {
      reply = [failed, message = QString::fromUtf8(error.what())] { failed(message); };
    }
    if (!reply) return;
    post([alive, reply] {
      if (alive != nullptr) reply();
    });
  });
}

void Worker::post(Reply reply) {
  replies_.push(std::move(reply));
  wake_fd_.ring();
}

}  // namespace lockstep::ui
