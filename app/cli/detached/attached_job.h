#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <variant>

#include "app/cli/detached/job_search.h"
#include "engine/base/queue.h"
#include "engine/job/daemon/client.h"
#include "engine/job/daemon/job_record.h"

namespace lockstep::cli {

/// A job as a terminal follows it. However this process ends, the job carries on.
class AttachedJob {
 public:
  /// Returns once the present state is known. If it `answers`, the job's questions are put to the user, now and later.
  /// Otherwise they stay open. Those of this terminal's own login are always put.
  AttachedJob(PlacedJob placed, bool json, bool answers);

  const PlacedJob& placed() const { return placed_; }
  const JobRecord& record() const { return record_; }

  void send(Command command) { client_->send(std::move(command)); }
  void restart();

  /// Waits for an event. Returns nothing for a new summary, which comes at least once a second.
  std::optional<Event> next();

  /// Throws if the job cannot carry on: a JobFault if it has failed, or the Error with which it ended.
  void check() const;

  /// Throws a JobFault with the present verdict.
  [[noreturn]] void raise_verdict() const;

 private:
  struct Attached {
    bool succeeded;
  };
  using Notification = std::variant<Event, JobSummary, Attached>;

  void push(Notification notification, bool is_spare);

  PlacedJob placed_;
  bool json_;
  bool answers_;
  bool logged_in_ = false;
  JobRecord record_;
  bool attached_ = false;

  Queue<Notification> notifications_;
  std::atomic<int> backlog_ = 0;
  std::unique_ptr<JobClient> client_;
};

}  // namespace lockstep::cli
