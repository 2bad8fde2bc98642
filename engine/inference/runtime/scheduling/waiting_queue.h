#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <tuple>

namespace lockstep {

using SequenceId = int64_t;

/// The order in which waiting sequences start: first those of the callers that have the fewest running. Among these, a
/// short prompt passes longer ones that came shortly before it. One caller's sequences keep the order of their ids.
class WaitingQueue {
 public:
  bool empty() const { return heads_.empty(); }
  SequenceId front() const { return std::get<2>(*heads_.begin()); }
  int running(int64_t caller) const { return callers_.at(caller).running; }

  void add(SequenceId id, int64_t caller, int prompt_tokens);
  void start(SequenceId id, int64_t caller, int prompt_tokens);

  /// A running sequence waits again, ahead of those that never ran.
  void preempt(SequenceId id, int64_t caller);

  /// Whether it waits or runs.
  void remove(SequenceId id, int64_t caller);

 private:
  struct Caller {
    int running = 0;
    std::map<SequenceId, int64_t> waiting;  ///< Each with the virtual time at which it is due.
  };
  using Head = std::tuple<int, int64_t, SequenceId>;

  template <typename Change>
  void update(int64_t caller, Change change);

  std::map<int64_t, Caller> callers_;
  std::set<Head> heads_;  ///< For each caller that waits: how many it has running, and its first's time and id.
  int64_t now_ = 0;       ///< The tokens that each waiting caller would have started, had all got equal shares.
};

}  // namespace lockstep
