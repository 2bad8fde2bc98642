#pragma once

#include <functional>
#include <memory>

#include <poll.h>

namespace lockstep {

/// A thread for an event loop's slow errands, such as a download or a question to a sick GPU's driver.
class ErrandThread {
 public:
  using Task = std::function<void()>;

  /// An errand's way back to the loop.
  class Line {
   public:
    virtual ~Line() = default;

    /// Has the loop run `task`. Returns false once its owner is gone, when the errand should give up.
    virtual bool post(Task task) = 0;
  };
  using Errand = std::function<void(Line&)>;

  ErrandThread();

  /// Waits briefly for the errand at hand and then abandons it, so an errand must own all that it touches.
  ~ErrandThread();
  ErrandThread(const ErrandThread&) = delete;
  ErrandThread& operator=(const ErrandThread&) = delete;

  /// Errands run one at a time, in order, and must not throw.
  void run(Errand errand);

  /// What the loop waits for before it calls run_posted().
  pollfd interest() const;
  void run_posted();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace lockstep
