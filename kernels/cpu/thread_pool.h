#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace lockstep::cpu {

/// Shares loops among the calling thread and workers. A thread that waits polls for a moment, since the next loop of a
/// step comes sooner than it could be woken. Then it sleeps, since ranks often outnumber cores.
class ThreadPool {
 public:
  /// Must not throw. `thread` is below threads(), and no two tasks that run at once have the same.
  using Task = std::function<void(int index, int thread)>;

  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// Runs `task` for each index below `count`, and waits. `elements` is roughly how many the whole loop touches: a
  /// worker is woken only for a share that outlasts its waking.
  void for_each(int count, int64_t elements, const Task& task);

 private:
  void serve(const std::stop_token& stop, int thread);
  bool take_opening();
  void work(int thread);

  std::mutex mutex_;  ///< Only for sleeping.
  std::condition_variable_any offered_;
  std::condition_variable finished_;
  std::atomic<int> openings_ = 0;  ///< Workers that may still join the loop.
  std::atomic<int> busy_ = 0;      ///< Workers inside it, or about to take an opening.

  const Task* task_ = nullptr;
  int count_ = 0;
  int threads_in_loop_ = 1;
  std::atomic<int> next_ = 0;

  std::vector<std::jthread> workers_;
};

}  // namespace lockstep::cpu
