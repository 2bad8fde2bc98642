#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

namespace lockstep {

/// Hands values from any threads to any others, in order.
template <typename T>
class Queue {
 public:
  void push(T value) {
    const std::lock_guard lock(mutex_);
    values_.push_back(std::move(value));
    filled_.notify_one();
  }

  /// The oldest value, or nothing if none arrives within `timeout`.
  std::optional<T> pop(std::chrono::milliseconds timeout = {}) {
    std::unique_lock lock(mutex_);
    if (timeout.count() > 0) filled_.wait_for(lock, timeout, [this] { return !values_.empty(); });
    if (values_.empty()) return std::nullopt;
    std::optional<T> value(std::move(values_.front()));
    values_.pop_front();
    return value;
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<T> values_;
};

}  // namespace lockstep
