#include "app/cli/detached/attached_job.h"

#include "app/cli/job_session.h"
#include "app/cli/terminal/host_dialogue.h"
#include "app/cli/terminal/terminal.h"
#include "engine/base/overloaded.h"

namespace lockstep::cli {
namespace {

/// While standard output is blocked, by a pager for instance.
constexpr int kMaxBacklog = 2000;

}  // namespace

AttachedJob::AttachedJob(PlacedJob placed, bool json, bool answers)
    : placed_(std::move(placed)), json_(json), answers_(answers) {
  const JobSummary& job = placed_.job;
  if (job.standing >= JobStanding::Silent) {
    throw environment_error("Cannot attach to job {} on {}. {}{}", job.id, placed_.place.name(), job.detail,
                            job.standing == JobStanding::Lost ? "" : " `lockstep stop` can still end it.");
  }
  const DeferredInterrupts deferred;  // So that the client ends its login.
  const auto take = [this](Event event) {
    const bool is_spare = can_be_spared(event);
    push(std::move(event), is_spare);
  };
  client_ = attach_to_job(default_node_program(),
                          {take, [this](const JobSummary& now) { push(now, true); },
                           [this](bool succeeded) { push(Attached{succeeded}, false); }},
                          placed_.place, job.id);
  while (!attached_) next();
  terminal().clear_progress();
}

void AttachedJob::push(Notification notification, bool is_spare) {
  if (is_spare && backlog_ >= kMaxBacklog) return;
  ++backlog_;
  notifications_.push(std::move(notification));
}

void AttachedJob::restart() {
  if (record_.ended()) throw bad_input("Job {} has ended, so it cannot be restarted. Start it again.", placed_.job.id);
  record_.note(JobStatus{});
  send(RestartJob{});
}

std::optional<Event> AttachedJob::next() {
  std::optional<Notification> notification;
  while (!notification) {
    check_interrupt();
    notification = notifications_.pop(kInterruptLatency);
  }
  --backlog_;
  if (auto* summary = std::get_if<JobSummary>(&*notification)) {
    placed_.job = std::move(*summary);
    logged_in_ = true;
  }
  if (const auto* attached = std::get_if<Attached>(&*notification)) {
    if (!attached->succeeded) check();
    attached_ = true;
  }
  auto* event = std::get_if<Event>(&*notification);
  if (event == nullptr) return std::nullopt;
  if (holds_any_of<HostKeyQuestion, SecretQuestion>(*event) && logged_in_ && !answers_) {
    terminal().note("A login has a question. Attach from a terminal, without --once, to answer it.");
  } else {
    attend_to_hosts(*event, *client_);
  }
  record_.note(*event);
  return std::move(*event);
}

void AttachedJob::check() const {
  if (record_.status().failed()) raise_verdict();
  if (const std::optional<JobEnded>& end = record_.end(); end && end->failure) throw Error(*end->failure);
}

void AttachedJob::raise_verdict() const {
  throw JobFault(record_.status().verdict.value(), json_, record_.status().incident);
}

}  // namespace lockstep::cli
