#include "engine/job/daemon/request_tally.h"

#include "engine/base/overloaded.h"
#include "engine/job/daemon/request_router.h"

namespace lockstep {

void RequestTally::send(Command command) {
  const std::lock_guard lock(mutex_);
  const auto count = [&](const Request& request) { open_[request.id] = {sequences_to_finish(request)}; };
  if (const auto* request = std::get_if<Request>(&command)) count(*request);
  if (const auto* group = std::get_if<RequestGroup>(&command)) {
    for (const Request& request : group->requests) count(request);
  }
  controller_.send(std::move(command));
}

void RequestTally::handle(const Event& event) {
  const std::lock_guard lock(mutex_);
  const auto generated = [&](const TokenGenerated& token) {
    const auto found = open_.find(token.request);
    if (found == open_.end() || !token.token) return;
    found->second.running.insert(token.sequence);
    ++generated_tokens_;
  };
  const auto finished = [&](const SequenceFinished& result) {
    const auto found = open_.find(result.request);
    if (found == open_.end()) return;
    found->second.running.erase(result.sequence);
    if (--found->second.unfinished == 0) open_.erase(found);
  };
  std::visit(Overloaded{generated, finished, [&](const RequestFailed& failed) { open_.erase(failed.request); },
                        [](const auto& /*others*/) {}},
             event);
}

void RequestTally::cancel_all() {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, request] : open_) controller_.send(CancelRequest{id});
}

void RequestTally::describe(JobSummary& summary) const {
  const std::lock_guard lock(mutex_);
  summary.generated_tokens = generated_tokens_;
  for (const auto& [id, request] : open_) {
    summary.running_sequences += static_cast<int>(request.running.size());
    summary.waiting_sequences += static_cast<int>(request.unfinished - std::ssize(request.running));
  }
}

}  // namespace lockstep
