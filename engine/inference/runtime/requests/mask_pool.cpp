#include "engine/inference/runtime/requests/mask_pool.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

// An ordinary schema stays within these: its first masks take tens of milliseconds, and later ones microseconds.
constexpr std::chrono::milliseconds kWarmUpTime(500);
constexpr std::chrono::milliseconds kQuickTokenTime(2);

}  // namespace

std::shared_future<std::vector<TokenMask>> MaskPool::add(std::packaged_task<std::vector<TokenMask>()> job) {
  return added_.emplace_back(std::move(job)).get_future();
}

void MaskPool::flush() {
  if (added_.empty()) return;
  while (std::ssize(threads_) < thread_count_)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  const std::lock_guard lock(mutex_);
  std::ranges::move(added_, std::back_inserter(jobs_));
  added_.clear();
  filled_.notify_all();
}

void MaskPool::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (filled_.wait(lock, stop, [this] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    auto job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    std::exchange(job, {})();
    lock.lock();
  }
}

void SequenceMasks::request(MaskPools& pools, std::span<const TokenId> answer, std::span<const TokenId> draft) {
  const auto newest = answer.subspan(std::exchange(accepted_, answer.size()));
  MaskPool& pool = shared_->spent > kWarmUpTime + std::ssize(answer) * kQuickTokenTime ? pools.slow : pools.quick;
  masks_ = pool.add(std::packaged_task([shared = shared_, tokens = std::vector(newest.begin(), newest.end()),
                                        guesses = std::vector(draft.begin(), draft.end())] {
    const auto start = Clock::now();
    shared->matcher.accept(tokens);
    std::vector<TokenMask> masks = shared->matcher.masks(guesses);
    shared->spent += Clock::now() - start;
    return masks;
  }));
}

std::span<const uint32_t> SequenceMasks::after(size_t tokens) const {
  const std::vector<TokenMask>& masks = masks_.get();
  return tokens - accepted_ < masks.size() ? masks[tokens - accepted_] : std::span<const uint32_t>();
}

}  // namespace lockstep
