#include "engine/job/daemon/api_service.h"

namespace lockstep {

ApiService::ApiService(Controller& controller, ApiOptions options, JobOptions job, const std::vector<Event>& state)
    : job_(std::move(job)) {
  if (options.model.empty()) options.model = job_.model;
  try {
    server_.emplace(controller, std::move(options));
  } catch (const std::exception& error) {
    failure_ = to_failure(error);
  }
  for (const Event& event : state) handle(event);
}

void ApiService::handle(const Event& event) {
  if (!server_) return;
  if (const auto* ready = std::get_if<JobReady>(&event)) ready_ = *ready;
  if (std::holds_alternative<JobRestarting>(event)) {
    ready_.reset();
    clock_ = {};
    given_up_ = false;
  }
  if (const auto* change = std::get_if<VerdictChanged>(&event)) {
    clock_.note(*change);
    if (!clock_.stall() && std::exchange(given_up_, false)) {
      server_->reopen();
      if (ready_) server_->handle(*ready_);
    }
  }
  server_->handle(event);
}

void ApiService::tick() {
  if (clock_.has_outlasted_grace(job_) && !std::exchange(given_up_, true)) server_->fail(*clock_.stall()->verdict);
}

void ApiService::describe(JobSummary& summary) const {
  if (server_) summary.api_url = server_->url();
  summary.api_failure = failure_;
}

}  // namespace lockstep
