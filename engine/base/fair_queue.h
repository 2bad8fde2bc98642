#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace lockstep {

/// Orders ids so that each caller gets an equal share of their cost (fair queueing). One caller's ids keep
/// their order. A newcomer's cheap one passes the others' backlog, and a dear one is passed only for a while.
class FairQueue {
 public:
  bool empty() const { return entries_.empty(); }
  bool contains(int64_t id) const { return places_.contains(id); }
  bool has_caller(int64_t caller) const { return callers_.contains(caller); }
  int64_t front() const { return entries_.begin()->second.id; }

  void push(int64_t id, int64_t caller, int64_t cost) {
    Caller& state = callers_[caller];
    ++state.queued;
    state.last_due = std::max(state.last_due, now_) + cost;
    places_[id] = entries_.emplace(state.last_due, Entry{id, caller, cost});
  }

  int64_t pop() {
    now_ += entries_.begin()->second.cost / std::ssize(callers_) + 1;
    const int64_t id = front();
    erase(id);
    return id;
  }

  /// Does nothing if the id is not queued.
  void erase(int64_t id) {
    const auto place = places_.extract(id);
    if (!place) return;
    const int64_t caller = place.mapped()->second.caller;
    if (--callers_[caller].queued == 0) callers_.erase(caller);
    entries_.erase(place.mapped());
  }

 private:
  struct Entry {
    int64_t id;
    int64_t caller;
    int64_t cost;
  };
  struct Caller {
    int64_t queued = 0;
    int64_t last_due = 0;
  };

  std::multimap<int64_t, Entry> entries_;  ///< By the virtual time at which each is due.
  std::map<int64_t, std::multimap<int64_t, Entry>::iterator> places_;
  std::map<int64_t, Caller> callers_;
  int64_t now_ = 0;  ///< The cost that each caller would have had, had all got equal shares.
};

}  // namespace lockstep
