#pragma once

#include <map>
#include <vector>

#include "engine/api/plan.h"
#include "engine/api/request.h"
#include "engine/base/fair_queue.h"

namespace lockstep {

/// Flow control of requests. It lets them go to the leader, by fair turns, only as far as request_memory.h allows. So
/// no number of requests takes the leader past its plan, and no flood of prompts holds up the messages that carry
/// tokens.
class RequestWindow {
 public:
  void add(Request request);

  /// Those that may go now.
  std::vector<Request> take(const JobPlan& plan);

  void note_accepted(RequestId request);

  bool holds(RequestId request) const { return held_.contains(request); }

  /// The request has ended, whether it went or not.
  void remove(RequestId request);

 private:
  /// What a request takes in the leader.
  struct Size {
    int64_t unaccepted_bytes = 0;
    int64_t open_bytes = 0;
  };
  struct Sent {
    CallerId caller = 0;
    Size size;
  };

  static Size size_of(const Request& request, int context);
  bool fits(Size size, const JobPlan& plan, int64_t extra_bytes) const;
  void send(RequestId request, Size size, std::vector<Request>& going);

  std::map<RequestId, Request> held_;
  std::vector<RequestId> arrived_;  ///< Since the last take(). Some may have been removed.
  FairQueue order_;
  std::map<RequestId, Sent> sent_;
  std::map<CallerId, int> sent_by_caller_;
  Size total_;
};

}  // namespace lockstep
