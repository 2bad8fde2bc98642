#include "engine/job/daemon/request_router.h"

#include "engine/serving/request_ids.h"

namespace lockstep {

RequestId* request_of(Event& event) {
  return std::visit(
      [](auto& item) -> RequestId* {
        if constexpr (requires { item.request; }) {
          return &item.request;
        } else {
          return nullptr;
        }
      },
      event);
}

void RequestRouter::admit(Sender sender, Request& request) {
  if (shared_id(sender, request.id)) throw bad_input("Request {} is open already.", request.id);
  const RequestId given = std::exchange(request.id, fresh_request_id());
  routes_[request.id] = {sender, given, sequences_to_finish(request)};
  shared_ids_[{sender, given}] = request.id;
}

std::optional<RequestRouter::Sender> RequestRouter::route(Event& event) {
  RequestId* id = request_of(event);
  const auto found = id == nullptr ? routes_.end() : routes_.find(*id);
  if (found == routes_.end()) return std::nullopt;
  if (std::holds_alternative<SequenceFinished>(event)) --found->second.unfinished_sequences;
  const Route route = found->second;
  *id = route.given;
  if (route.unfinished_sequences <= 0 || std::holds_alternative<RequestFailed>(event)) {
    shared_ids_.erase({route.sender, route.given});
    routes_.erase(found);
  }
  return route.sender;
}

std::optional<RequestId> RequestRouter::shared_id(Sender sender, RequestId given) const {
  const auto found = shared_ids_.find({sender, given});
  return found == shared_ids_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<RequestRouter::Ids> RequestRouter::release(Sender sender) {
  std::vector<Ids> released;
  for (const auto& [shared, route] : routes_) {
    if (route.sender == sender) released.push_back({route.given, shared});
  }
  for (const Ids& ids : released) {
    routes_.erase(ids.shared);
    shared_ids_.erase({sender, ids.given});
  }
  return released;
}

}  // namespace lockstep
