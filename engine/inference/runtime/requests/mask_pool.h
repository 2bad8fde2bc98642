#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "engine/inference/grammar/grammar.h"
#include "engine/inference/runtime/requests/mask_memory.h"

namespace lockstep {

/// Threads that work out a step's masks while the device computes its logits.
class MaskPool {
 public:
  explicit MaskPool(int threads) : thread_count_(threads) {}

  /// No work starts before flush(), which wakes the threads once for a whole step.
  std::shared_future<size_t> add(std::packaged_task<size_t()> job);
  void flush();

 private:
  void work(const std::stop_token& stop);

  int thread_count_;
  std::vector<std::packaged_task<size_t()>> added_;
  std::mutex mutex_;
  std::condition_variable_any filled_;
  std::deque<std::packaged_task<size_t()>> jobs_;
  std::vector<std::jthread> threads_;  ///< From the first job on.
};

/// A grammar can take seconds for each token. Its sequences move to threads of their own, where they delay only their
/// like.
struct MaskPools {
  MaskPools(Backend& backend, int vocabulary, int threads)
      : memory(backend, vocabulary), quick(threads), slow(threads) {}

  void flush() {
    quick.flush();
    slow.flush();
  }

  MaskMemory memory;
  MaskPool quick;
  MaskPool slow;
};

/// The masks of one sequence that follows a grammar. They depend on its answer alone, never on when they are made.
class SequenceMasks {
 public:
  using Clock = std::chrono::steady_clock;

  explicit SequenceMasks(std::shared_ptr<const Grammar> grammar)
      : shared_(std::make_shared<Shared>(std::move(grammar))) {}

  /// Asks for the mask after `answer`, and after each token of the draft. The last ones must have arrived.
  void request(MaskPools& pools, std::span<const TokenId> answer, std::span<const TokenId> draft);

  bool arrive_by(Clock::time_point deadline) const { return made_.wait_until(deadline) == std::future_status::ready; }

  /// The mask after this many tokens of the answer. It is empty after a draft token that the grammar rules out. Throws
  /// if the answer does not fit the grammar.
  std::span<const uint32_t> after(size_t tokens) const;

 private:
  /// With its jobs, which may outlive it.
  struct Shared {
    explicit Shared(std::shared_ptr<const Grammar> grammar) : matcher(std::move(grammar)) {}

    GrammarMatcher matcher;
    std::vector<MaskMemory::Slot> slots;
    Clock::duration spent{};
  };

  std::shared_ptr<Shared> shared_;
  size_t accepted_ = 0;
  size_t words_ = 0;
  std::shared_future<size_t> made_;  ///< How many of the slots have a mask.
};

}  // namespace lockstep
