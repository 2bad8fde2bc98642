#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/queue.h"
#include "engine/job/controller.h"
#include "tests/support/variants.h"

namespace lockstep::test {

/// A controller's events, for a test to wait on.
class EventLog {
 public:
  EventSink sink() {
    return [this](Event event) { queue_.push(std::move(event)); };
  }

  /// Skips to the next one of a type that passes the test. Throws after a time that only a broken program takes.
  template <typename Wanted>
  Wanted await(const std::function<bool(const Wanted&)>& test = {}) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    while (std::chrono::steady_clock::now() < deadline) {
      std::optional<Event> event = queue_.pop(std::chrono::seconds(1));
      if (!event) continue;
      if (!std::holds_alternative<Telemetry>(*event)) seen_.push_back(*event);
      const auto* wanted = std::get_if<Wanted>(&*event);
      if (wanted != nullptr && (!test || test(*wanted))) return *wanted;
    }
    throw environment_error("The awaited event has not come.");
  }

  /// Skips to the next status that has a verdict.
  JobStatus await_verdict() {
    return await<JobStatus>([](const JobStatus& status) { return status.verdict.has_value(); });
  }

  /// Those of a type that await() has passed or returned.
  template <typename Wanted>
  std::vector<Wanted> seen() const {
    return all_of_type<Wanted>(seen_);
  }

 private:
  Queue<Event> queue_;
  std::vector<Event> seen_;
};

}  // namespace lockstep::test
