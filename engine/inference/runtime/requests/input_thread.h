#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <variant>

#include "engine/base/fair_queue.h"
#include "engine/inference/runtime/requests/input_processor.h"

namespace lockstep {

using ProcessedInput = std::variant<Task, RequestFailed>;

ProcessedInput try_accept(const InputProcessor& processor, const Request& request);

/// Accepts requests beside the loop that runs steps, so that templates and tokenizing hold up no answer. Callers get
/// fair turns, by the sizes of their prompts.
class InputThread {
 public:
  explicit InputThread(const InputProcessor& processor) : input_processor_(processor) {}

  void submit(Request request);

  /// The request will have no result.
  void withdraw(RequestId request);

  /// The results so far. Waits up to `timeout` for the first. A caller's tasks wait for its other requests, so that it
  /// learns of a refusal before any answer starts.
  std::map<RequestId, ProcessedInput> take(std::chrono::milliseconds timeout);

 private:
  bool is_ready(const ProcessedInput& result) const;
  void work(const std::stop_token& stop);

  const InputProcessor& input_processor_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  FairQueue order_;  ///< The request that is being worked on counts as running.
  std::map<RequestId, Request> queued_;
  std::map<RequestId, ProcessedInput> results_;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace lockstep
