#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <variant>
#include <vector>

#include "engine/base/fair_queue.h"
#include "engine/inference/runtime/requests/input_processor.h"

namespace lockstep {

using IntakeResult = std::variant<Task, RequestFailed>;

IntakeResult try_accept(const Intake& intake, const Request& request);

/// Accepts requests beside the loop that runs steps, so that templates and tokenizing hold up no answer. Callers get
/// fair turns, by the sizes of their prompts.
class IntakeThread {
 public:
  explicit IntakeThread(const Intake& intake) : intake_(intake) {}

  void submit(Request request);

  /// The request will have no result.
  void withdraw(RequestId request);

  /// The results so far. Waits up to `timeout` for the first. A caller's tasks wait for its other requests, so that it
  /// learns of a refusal before any answer starts.
  std::map<RequestId, IntakeResult> take(std::chrono::milliseconds timeout);

 private:
  bool is_ready(const IntakeResult& result) const;
  void work(const std::stop_token& stop);

  const Intake& intake_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  FairQueue order_;
  std::map<RequestId, Request> queued_;
  const Request* current_ = nullptr;  ///< The one that is being worked on, unless it was withdrawn.
  std::map<RequestId, IntakeResult> results_;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace lockstep
