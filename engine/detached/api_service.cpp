#include "engine/detached/api_service.h"

#include "engine/base/overloaded.h"
#include "engine/detached/job_record.h"

namespace lockstep {

ApiService::ApiService(Controller& controller, ApiOptions options, FaultOptions faults, const std::vector<Event>& state)
    : controller_(controller), options_(std::move(options)), faults_(std::move(faults)) {
  listen();
  for (const Event& event : state) handle(event);
}

void ApiService::listen() {
  given_up_ = false;
  try {
    server_.emplace(controller_, options_);
  } catch (const std::exception& error) {
    failure_ = to_failure(error);
    return;
  }
  options_.port = server_->port();
  if (planned_) server_->handle(*planned_);
  if (ready_) server_->handle(*ready_);
}

void ApiService::handle(const Event& event) {
  const auto restarting = [&](const JobRestarting& /*restart*/) {
    ready_.reset();
    stall_.reset();
    if (given_up_) listen();
  };
  std::visit(Overloaded{restarting, [&](const JobPlanned& planned) { planned_ = planned; },
                        [&](const JobReady& ready) { ready_ = ready; },
                        [&](const VerdictChanged& change) { judge(change); }, [](const auto& /*others*/) {}},
             event);
  if (server_) server_->handle(event);
}

void ApiService::judge(const VerdictChanged& change) {
  if (is_stall(change)) {
    if (!stall_) stall_named_ = Clock::now();
    stall_ = change.verdict;
  } else if (change.permanent) {
    stall_.reset();
    given_up_ = true;
  } else if (!change.verdict || change.verdict->kind == VerdictKind::Slow) {
    stall_.reset();
    if (given_up_) listen();
  }
}

void ApiService::tick() {
  if (!stall_ || given_up_ || faults_.recover || !server_) return;
  if (std::chrono::duration<double>(Clock::now() - stall_named_).count() < faults_.stall_grace_seconds) return;
  server_->fail(*stall_);
  given_up_ = true;
}

void ApiService::describe(JobSummary& summary) const {
  if (server_) {
    summary.api_url = server_->url();
  } else {
    summary.api_failure = failure_;
  }
}

}  // namespace lockstep
