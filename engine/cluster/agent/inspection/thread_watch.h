#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <vector>

namespace lockstep {

/// The ids of a process's threads; none if it is gone.
std::vector<int> threads_of(int process_id);

/// Tells a process that works, or would if it had a processor, from one that sleeps. Processor time cannot: a crowded
/// machine gives little to the first, and the heartbeat and the network's threads always use some in the second.
class ThreadWatch {
 public:
  /// Whether, since the last call, the main thread has run or been ready to, or another has not slept for a while.
  /// True the first time.
  bool has_worked(int process_id);

  void forget() { threads_.clear(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Thread {
    bool runnable = false;
    int64_t sleeps = 0;
    Clock::time_point awake_since = Clock::now();
  };

  static Thread read_thread(int process_id, int thread_id);

  std::map<int, Thread> threads_;
};

}  // namespace lockstep
