#pragma once

#include <atomic>
#include <future>
#include <utility>
#include <vector>

#include "engine/api/request_memory.h"
#include "engine/base/queue.h"
#include "engine/inference/runtime/rank.h"
#include "engine/inference/runtime/requests/output_processor.h"

namespace lockstep {

/// Completes and sends the leader's reports beside the loop that runs steps, so that text, JSON and a slow reader hold
/// up no step. Nothing flows back to the loop but congested(), so no answer depends on how far behind this thread is.
class OutputThread {
 public:
  OutputThread(const Tokenizer* tokenizer, RankLink& link) : processor_(tokenizer), link_(link) {}

  /// Waits until all that was flushed has been sent.
  ~OutputThread() { batches_.push({}); }

  void add(Output output) { batch_.push_back(std::move(output)); }

  /// Hands over all that was added, to be sent as one message. It never waits. Throws whatever has ended the thread.
  void flush();

  /// So much waits to be sent that the loop must start no step for now.
  bool congested() const { return unsent_ >= kMaxUnsentReports; }

 private:
  void work();
  void send(std::vector<RankReport> reports);

  OutputProcessor processor_;
  RankLink& link_;
  std::vector<Output> batch_;
  Queue<std::vector<Output>> batches_;  ///< An empty one ends the thread.
  std::atomic<int64_t> unsent_ = 0;
  std::future<void> thread_ = std::async(std::launch::async, [this] { work(); });
};

}  // namespace lockstep
