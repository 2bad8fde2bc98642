#include "ui/state/job/controller_link.h"

#include <utility>

namespace lockstep::ui {
namespace {

constexpr int kPaceMilliseconds = 50;  // A streaming answer repaints the whole transcript at each batch.
constexpr int kMostQueuedLogLines = 2000;

template <typename Kind>
bool is(const ControllerLink::Message& message) {
  const auto* event = std::get_if<Event>(&message);
  return event != nullptr && std::holds_alternative<Kind>(*event);
}

}  // namespace

ControllerLink::ControllerLink() {
  const auto drain_in_time = [this] {
    const qint64 early = kPaceMilliseconds - since_drain_.elapsed();
    if (early <= 0) return drain();
    pace_.start(static_cast<int>(early));
  };
  connect(this, &ControllerLink::arrived, this, drain_in_time, Qt::QueuedConnection);
  since_drain_.start();
  pace_.setSingleShot(true);
  connect(&pace_, &QTimer::timeout, this, &ControllerLink::drain);
}

ControllerLink::Sink ControllerLink::open_sink() {
  const std::lock_guard lock(mutex_);
  messages_.clear();
  return [this, generation = ++generation_](Message message) { push(generation, std::move(message)); };
}

void ControllerLink::push(int generation, Message message) {
  const std::lock_guard lock(mutex_);
  if (generation != generation_) return;
  if (is<LogLine>(message) && ++log_lines_ > kMostQueuedLogLines) return;
  if (messages_.empty()) Q_EMIT arrived();
  if (is<Telemetry>(message)) std::erase_if(messages_, is<Telemetry>);
  messages_.push_back(std::move(message));
}

void ControllerLink::drain() {
  since_drain_.restart();
  std::unique_lock lock(mutex_);
  std::vector<Message> messages = std::exchange(messages_, {});
  const int dropped = std::exchange(log_lines_, 0) - kMostQueuedLogLines;
  const int generation = generation_;
  lock.unlock();
  if (dropped > 0) {
    messages.emplace_back(LogLine{.text = fmt::format("{} log lines came too fast and were dropped.", dropped)});
  }
  for (const Message& message : messages) {
    if (generation != generation_) break;  // Only this thread changes it.
    if (const auto* event = std::get_if<Event>(&message)) {
      Q_EMIT received(*event);
    } else {
      std::get<std::function<void()>>(message)();
    }
  }
  Q_EMIT drained();
}

}  // namespace lockstep::ui
