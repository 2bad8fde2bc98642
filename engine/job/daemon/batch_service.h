#pragma once

#include <mutex>
#include <thread>

#include "engine/base/queue.h"
#include "engine/job/controller.h"
#include "engine/job/daemon/job_summary.h"
#include "engine/serving/batch/batch.h"

namespace lockstep {

/// A batch beside a controller. It has a thread of its own, so that a slow disk holds up no client.
class BatchService {
 public:
  /// `log` takes a line for the user, from that thread. It and `controller` must outlive this.
  BatchService(Controller& controller, BatchOptions options, EventSink log);

  /// Takes every event of the job, and never waits.
  void handle(const Event& event);

  /// Cancels its open requests, and ends it. Does not wait.
  void stop() { thread_.request_stop(); }
  bool stopped() const { return thread_.get_stop_token().stop_requested(); }

  BatchSummary summary() const;

 private:
  void run(const std::stop_token& stop);
  BatchObserver observer();

  Controller& controller_;
  const BatchOptions options_;
  const EventSink log_;
  Queue<Event> events_;
  mutable std::mutex mutex_;
  BatchSummary summary_;
  std::jthread thread_;
};

}  // namespace lockstep
