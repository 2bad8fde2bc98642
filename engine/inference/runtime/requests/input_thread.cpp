#include "engine/inference/runtime/requests/input_thread.h"

#include <utility>

#include <sys/resource.h>

namespace lockstep {

ProcessedInput try_accept(const InputProcessor& processor, const Request& request) {
  try {
    return processor.accept(request);
  } catch (const UnsupportedOption& error) {
    return RequestFailed{.request = request.id, .failure = to_failure(error), .option = error.option};
  } catch (const std::exception& error) {
    return RequestFailed{request.id, to_failure(error)};
  }
}

void InputThread::submit(Request request) {
  const std::lock_guard lock(mutex_);
  const RequestId id = request.id;
  order_.push(id, caller_of(request), static_cast<int64_t>(prompt_bytes(request.prompt)));
  queued_[id] = std::move(request);
  changed_.notify_all();
}

void InputThread::withdraw(RequestId request) {
  const std::lock_guard lock(mutex_);
  order_.erase(request);
  queued_.erase(request);
  results_.erase(request);
}

bool InputThread::is_ready(const ProcessedInput& result) const {
  const auto* task = std::get_if<Task>(&result);
  return task == nullptr || !order_.has_caller(task->caller);
}

std::map<RequestId, ProcessedInput> InputThread::take(std::chrono::milliseconds timeout) {
  std::map<RequestId, ProcessedInput> ready;
  const auto collect = [&] {
    for (auto next = results_.begin(); next != results_.end();) {
      const auto entry = next++;
      if (is_ready(entry->second)) ready.insert(results_.extract(entry));
    }
    return !ready.empty();
  };
  std::unique_lock lock(mutex_);
  if (!collect() && timeout.count() > 0) changed_.wait_for(lock, timeout, collect);
  return ready;
}

void InputThread::work(const std::stop_token& stop) {
  // A CPU rank's steps want every core. On Linux, this lowers the priority of this thread alone.
  constexpr int kNiceness = 10;
  ::setpriority(PRIO_PROCESS, 0, kNiceness);

  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !order_.empty(); }) && !stop.stop_requested()) {
    const Request request = std::move(queued_.extract(order_.start()).mapped());
    lock.unlock();
    ProcessedInput result = try_accept(input_processor_, request);
    lock.lock();
    if (!order_.is_running(request.id)) continue;  // It was withdrawn meanwhile.
    order_.erase(request.id);
    results_.emplace(request.id, std::move(result));
    changed_.notify_all();
  }
}

}  // namespace lockstep
