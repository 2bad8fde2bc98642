#include "engine/inference/runtime/scheduling/waiting_queue.h"

#include "engine/base/range.h"

namespace lockstep {

template <typename Change>
void WaitingQueue::update(int64_t caller, Change change) {
  Caller& state = callers_[caller];
  const auto head = [&] { return Head{state.running, state.waiting.begin()->second, state.waiting.begin()->first}; };
  if (!state.waiting.empty()) heads_.erase(head());
  change(state);
  if (!state.waiting.empty()) {
    heads_.insert(head());
  } else if (state.running == 0) {
    callers_.erase(caller);
  }
}

void WaitingQueue::add(SequenceId id, int64_t caller, int prompt_tokens) {
  update(caller, [&](Caller& state) { state.waiting[id] = now_ + prompt_tokens; });
}

void WaitingQueue::start(SequenceId id, int64_t caller, int prompt_tokens) {
  now_ += ceil_div<int64_t>(prompt_tokens, std::ssize(heads_));
  update(caller, [&](Caller& state) {
    state.waiting.erase(id);
    ++state.running;
  });
}

void WaitingQueue::preempt(SequenceId id, int64_t caller) {
  update(caller, [&](Caller& state) {
    state.waiting[id] = 0;
    --state.running;
  });
}

void WaitingQueue::remove(SequenceId id, int64_t caller) {
  update(caller, [&](Caller& state) {
    if (state.waiting.erase(id) == 0) --state.running;
  });
}

}  // namespace lockstep
