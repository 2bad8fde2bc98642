#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/job/events.h"

namespace lockstep {

/// The id inside an event that concerns one request, or null.
RequestId* request_of(Event& event);

/// How many SequenceFinished end the request.
inline int64_t sequences_to_finish(const Request& request) {
  return request.begun.empty() ? request.options.sequences : std::ssize(request.begun);
}

/// Lets senders that number their requests for themselves share a job. Each open request gets an id that nothing else
/// in this process has.
class RequestRouter {
 public:
  using Sender = int64_t;

  /// An open request, by its sender's id and by the job's.
  struct Ids {
    RequestId given = 0;
    RequestId shared = 0;
  };

  /// Renumbers the request. An id that the sender has open already is bad input.
  void admit(Sender sender, Request& request);

  /// Gives an event of an open request its sender's id back, and returns that sender. A last event closes the request.
  std::optional<Sender> route(Event& event);

  std::optional<RequestId> shared_id(Sender sender, RequestId given) const;

  /// Closes all requests of the sender, and returns them.
  std::vector<Ids> release(Sender sender);

 private:
  struct Route {
    Sender sender = 0;
    RequestId given = 0;
    int64_t unfinished_sequences = 0;
  };

  std::map<RequestId, Route> routes_;
  std::map<std::pair<Sender, RequestId>, RequestId> shared_ids_;
};

}  // namespace lockstep
