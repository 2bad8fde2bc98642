#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

namespace lockstep {

/// Orders ids so that each caller gets an equal share of their cost (fair queueing). One caller's ids keep
/// their order. A newcomer's cheap one passes the others' backlog, and a dear one is passed only for a while.
///
/// An id that is started counts as running until it is erased. The callers that have the fewest running go first.
class FairQueue {
 public:
  /// No id waits, though some may run.
  bool empty() const { return heads_.empty(); }
  int64_t front() const { return std::get<2>(*heads_.begin()); }

  bool contains(int64_t id) const { return entries_.contains(id); }
  bool is_running(int64_t id) const { return contains(id) && !entries_.at(id).due; }
  bool has_caller(int64_t caller) const { return callers_.contains(caller); }
  int running(int64_t caller) const { return callers_.at(caller).running; }
  int waiting(int64_t caller) const { return static_cast<int>(callers_.at(caller).waiting.size()); }
  int waiting_callers() const { return static_cast<int>(heads_.size()); }
  int64_t waiting_cost() const { return waiting_cost_; }

  void push(int64_t id, int64_t caller, int64_t cost) {
    update(caller, [&](Caller& state) {
      state.last_due = std::max(state.last_due, now_) + cost;
      state.waiting.emplace(state.last_due, id);
      entries_[id] = {caller, cost, state.last_due};
      waiting_cost_ += cost;
    });
  }

  /// Starts the front, and returns it.
  int64_t start() {
    const int64_t id = front();
    Entry& entry = entries_.at(id);
    now_ += entry.cost / std::ssize(heads_) + 1;
    update(entry.caller, [&](Caller& state) {
      state.waiting.erase(state.waiting.begin());
      ++state.running;
      entry.due.reset();
      waiting_cost_ -= entry.cost;
    });
    return id;
  }

  int64_t pop() {
    const int64_t id = start();
    erase(id);
    return id;
  }

  /// A running id waits again, ahead of those that never ran.
  void requeue(int64_t id) {
    Entry& entry = entries_.at(id);
    update(entry.caller, [&](Caller& state) {
      state.waiting.emplace(entry.due.emplace(0), id);
      --state.running;
      waiting_cost_ += entry.cost;
    });
  }

  /// Removes an id that waits or runs. Any other is ignored.
  void erase(int64_t id) {
    const auto entry = entries_.extract(id);
    if (!entry) return;
    update(entry.mapped().caller, [&](Caller& state) {
      if (const std::optional<int64_t> due = entry.mapped().due) {
        state.waiting.erase({*due, id});
        waiting_cost_ -= entry.mapped().cost;
      } else {
        --state.running;
      }
    });
  }

 private:
  struct Entry {
    int64_t caller = 0;
    int64_t cost = 0;
    std::optional<int64_t> due;  ///< In virtual time. Nothing while it runs.
  };
  struct Caller {
    int running = 0;
    int64_t last_due = 0;
    std::set<std::pair<int64_t, int64_t>> waiting;  ///< The time at which each is due, and its id.
  };

  /// Changes a caller's state, and moves it to its new place among the others.
  template <typename Change>
  void update(int64_t caller, Change change) {
    Caller& state = callers_[caller];
    const auto head = [&] { return std::tuple_cat(std::tuple(state.running), *state.waiting.begin()); };
    if (!state.waiting.empty()) heads_.erase(head());
    change(state);
    if (!state.waiting.empty()) {
      heads_.insert(head());
    } else if (state.running == 0) {
      callers_.erase(caller);
    }
  }

  std::map<int64_t, Entry> entries_;
  std::map<int64_t, Caller> callers_;
  std::set<std::tuple<int, int64_t, int64_t>> heads_;  ///< For each caller that waits: `running`, and its first.
  int64_t waiting_cost_ = 0;
  int64_t now_ = 0;  ///< Virtual time: the cost that each caller would have had, had all got equal shares.
};

}  // namespace lockstep
