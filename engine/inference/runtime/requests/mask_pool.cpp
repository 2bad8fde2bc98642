#include "engine/inference/runtime/requests/mask_pool.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

// An ordinary schema stays within these: its first masks take tens of milliseconds, and later ones microseconds.
constexpr std::chrono::milliseconds kWarmUpTime(500);
constexpr std::chrono::milliseconds kQuickTokenTime(2);

}  // namespace

std::shared_future<size_t> MaskPool::add(std::packaged_task<size_t()> job) {
  return added_.emplace_back(std::move(job)).get_future();
}

void MaskPool::flush() {
  if (added_.empty()) return;
  while (std::ssize(threads_) < thread_count_)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(added_, std::back_inserter(jobs_));
  }
  added_.clear();
  filled_.notify_one();  // The device waits for this, so the threads wake each other.
}

void MaskPool::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (filled_.wait(lock, stop, [this] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    auto job = std::move(jobs_.front());
    jobs_.pop_front();
    const bool has_more = !jobs_.empty();
    lock.unlock();
    if (has_more) filled_.notify_one();
    std::exchange(job, {})();
    lock.lock();
  }
}

void SequenceMasks::request(MaskPools& pools, std::span<const TokenId> answer, std::span<const TokenId> draft) {
  const auto newest = answer.subspan(std::exchange(accepted_, answer.size()));
  MaskPool& pool = shared_->spent > kWarmUpTime + std::ssize(answer) * kQuickTokenTime ? pools.slow : pools.quick;
  words_ = pools.memory.words();
  shared_->slots.resize(1 + draft.size());
  for (MaskMemory::Slot& slot : shared_->slots) {
    if (!slot) slot = pools.memory.take();
  }
  made_ = pool.add(std::packaged_task([shared = shared_, tokens = std::vector(newest.begin(), newest.end()),
                                       guesses = std::vector(draft.begin(), draft.end())] {
    const auto start = Clock::now();
    shared->matcher.accept(tokens);
    const std::vector<TokenMask> masks = shared->matcher.masks(guesses);
    for (size_t at = 0; at < masks.size(); ++at) std::ranges::copy(masks[at], shared->slots[at].get());
    shared->spent += Clock::now() - start;
    return masks.size();
  }));
}

std::span<const uint32_t> SequenceMasks::after(size_t tokens) const {
  if (tokens - accepted_ >= made_.get()) return {};
  return {shared_->slots[tokens - accepted_].get(), words_};
}

}  // namespace lockstep
