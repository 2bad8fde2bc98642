#include "engine/runtime/scheduler.h"

#include <algorithm>
#include <numeric>

#include "engine/base/range.h"

namespace lockstep {

Scheduler::Scheduler(const SchedulerLimits& limits) : limits_(limits), free_pages_(limits.pages) {
  // Pages are taken from the back and returned there, so that a light load keeps touching the same memory.
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

void Scheduler::add(SequenceId id, std::vector<TokenId> prompt, int max_length) {
  waiting_.push_back({id, std::move(prompt), static_cast<size_t>(ceil_div(max_length - 1, kPageTokens))});
}

void Scheduler::append(SequenceId id, TokenId token) {
  std::ranges::find(running_, id, &Sequence::id)->tokens.push_back(token);
}

void Scheduler::remove(SequenceId id) {
  if (const auto sequence = std::ranges::find(running_, id, &Sequence::id); sequence != running_.end()) {
    free_pages_.insert(free_pages_.end(), sequence->pages.rbegin(), sequence->pages.rend());
    running_.erase(sequence);
  } else {
    std::erase_if(waiting_, [&](const Sequence& waiting) { return waiting.id == id; });
  }
}

int64_t Scheduler::cached_tokens() const {
  int64_t tokens = 0;
  for (const Sequence& sequence : running_) tokens += sequence.cached;
  return tokens;
}

void Scheduler::admit() {
  while (!waiting_.empty() && static_cast<int>(running_.size()) < limits_.max_sequences &&
         waiting_.front().pages_needed <= free_pages_.size()) {
    Sequence& sequence = running_.emplace_back(std::move(waiting_.front()));
    waiting_.pop_front();
    while (sequence.pages.size() < sequence.pages_needed) {
      sequence.pages.push_back(free_pages_.back());
      free_pages_.pop_back();
    }
  }
}

ScheduledStep Scheduler::next_step() {
  admit();
  const auto decoding = [](const Sequence& sequence) { return sequence.pending() == 1; };
  int prefill_budget = limits_.step_tokens - static_cast<int>(std::ranges::count_if(running_, decoding));

  ScheduledStep step{.batch = {.step = next_step_++}};
  for (Sequence& sequence : running_) {
    const int count = decoding(sequence) ? 1 : std::min(sequence.pending(), prefill_budget);
    if (count == 0) continue;
    if (!decoding(sequence)) prefill_budget -= count;
    const auto first = sequence.tokens.begin() + sequence.cached;
    const auto pages = sequence.pages.begin();
    step.batch.segments.push_back(
        {sequence.cached, {first, first + count}, {pages, pages + ceil_div(sequence.cached + count, kPageTokens)}});
    sequence.cached += count;
    step.entries.push_back({sequence.id, sequence.cached, sequence.pending() == 0});
  }

  const int segments = static_cast<int>(step.entries.size());
  if (limits_.uses_buckets && step.batch.live_rows() == segments) {
    step.batch.bucket = bucket_for(segments, limits_.max_sequences);
  }
  return step;
}

}  // namespace lockstep
