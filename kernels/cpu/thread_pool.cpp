#include "kernels/cpu/thread_pool.h"

#include <algorithm>

namespace lockstep::cpu {
namespace {

constexpr int64_t kElementsPerThread = int64_t{1} << 17;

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
  {
    const std::scoped_lock lock(mutex_);
    task_ = &task;
    count_ = count;
    threads_in_loop_ = wanted;
    next_ = 0;
    openings_ = wanted - 1;
  }
  for (int helper = 1; helper < wanted; ++helper) offered_.notify_one();
  work(0);

  // A worker that has not been scheduled by now is not waited for.
  std::unique_lock lock(mutex_);
  openings_ = 0;
  finished_.wait(lock, [&] { return busy_ == 0; });
}

void ThreadPool::serve(const std::stop_token& stop, int thread) {
  std::unique_lock lock(mutex_);
  while (offered_.wait(lock, stop, [&] { return openings_ > 0; })) {
    --openings_;
    ++busy_;
    lock.unlock();
    work(thread);
    lock.lock();
    if (--busy_ == 0) finished_.notify_one();
  }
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
