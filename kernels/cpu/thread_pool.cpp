#include "kernels/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>

namespace lockstep::cpu {
namespace {

constexpr int64_t kElementsPerThread = int64_t{1} << 15;
constexpr std::chrono::microseconds kPollingTime{200};

/// Returns whether `condition` came true in time. Any other thread that wants the core gets it meanwhile.
template <typename Condition>
bool poll(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread](const std::stop_token& stop) { serve(stop, thread); });
  }
}

void ThreadPool::for_each(int count, int64_t elements, const Task& task) {
  const auto wanted = static_cast<int>(std::min<int64_t>({threads(), count, elements / kElementsPerThread}));
  if (wanted <= 1) {
    for (int index = 0; index < count; ++index) task(index, 0);
    return;
  }
  task_ = &task;
  count_ = count;
  threads_in_loop_ = wanted;
  next_ = 0;
  {
    const std::scoped_lock lock(mutex_);
    openings_ = wanted - 1;
  }
  for (int helper = 1; helper < wanted; ++helper) offered_.notify_one();
  work(0);

  // A worker that has not been scheduled by now is not waited for.
  openings_ = 0;
  const auto is_finished = [&] { return busy_ == 0; };
  if (poll(is_finished)) return;
  std::unique_lock lock(mutex_);
  finished_.wait(lock, is_finished);
}

void ThreadPool::serve(const std::stop_token& stop, int thread) {
  const auto is_offered = [&] { return openings_ > 0; };
  while (!stop.stop_requested()) {
    if (!poll(is_offered)) {
      std::unique_lock lock(mutex_);
      if (!offered_.wait(lock, stop, is_offered)) return;
    }
    ++busy_;
    if (take_opening()) work(thread);
    if (--busy_ > 0) continue;
    const std::scoped_lock lock(mutex_);
    finished_.notify_one();
  }
}

bool ThreadPool::take_opening() {
  for (int openings = openings_; openings > 0;) {
    if (openings_.compare_exchange_weak(openings, openings - 1)) return true;
  }
  return false;
}

// Shares shrink towards the end: long runs of memory at first, and an even finish.
void ThreadPool::work(int thread) {
  for (int begin = next_; begin < count_;) {
    const int end = begin + std::max(1, (count_ - begin) / (2 * threads_in_loop_));
    if (!next_.compare_exchange_weak(begin, end)) continue;
    for (int index = begin; index < end; ++index) (*task_)(index, thread);
    begin = next_;
  }
}

}  // namespace lockstep::cpu
