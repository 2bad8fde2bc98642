#pragma once

#include <functional>
#include <memory>

#include <poll.h>

namespace lockstep {

/// A thread for an event loop's slow queries, such as a download or a question to a sick GPU's driver.
class QueryThread {
 public:
  using Task = std::function<void()>;

  /// A query's way back to the loop.
  class Line {
   public:
    virtual ~Line() = default;

    /// Has the loop run `task`. Returns false once its owner is gone, when the query should give up.
    virtual bool post(Task task) = 0;
  };
  using HostQuery = std::function<void(Line&)>;

  QueryThread();

  /// Waits briefly for the query at hand and then abandons it, so a query must own all that it touches.
  ~QueryThread();
  QueryThread(const QueryThread&) = delete;
  QueryThread& operator=(const QueryThread&) = delete;

  /// Queries run one at a time, in order, and must not throw.
  void run(HostQuery query);

  /// What the loop waits for before it calls run_posted().
  pollfd interest() const;
  void run_posted();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace lockstep
