#include "ui/state/job/job.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/job/daemon/client.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {
namespace {

constexpr int kTickMilliseconds = 1000;  // Ages grow even when nothing is reported.
constexpr double kRateSeconds = 0.9;

/// The controller repeats the last status of a rank whose agent is silent. A live agent's durations always move.
bool repeats(const RankStatus& latest, const RankStatus& before) {
  return latest.recorder.heartbeat == before.recorder.heartbeat &&
         latest.heartbeat_age_seconds == before.heartbeat_age_seconds &&
         latest.unmoved_seconds == before.unmoved_seconds;
}

/// Anything else can wait for the next tick, which keeps an idle window cheap.
bool has_moved(const RankStatus& latest, const RankStatus& before) {
  const std::vector<Record>& now = latest.recorder.records;
  const std::vector<Record>& then = before.recorder.records;
  return latest.process != before.process || latest.recorder.phase != before.recorder.phase ||
         latest.recorder.phase != RankPhase::Idle || now.size() != then.size() ||
         (!now.empty() && now.back().collective != then.back().collective);
}

}  // namespace

Job::Job(const Services& services) : services_(services) {
  tick_.setInterval(kTickMilliseconds);
  connect(&tick_, &QTimer::timeout, this, [this] {
    unannounced_ = true;
    link_.drain();
  });
  connect(&link_, &ControllerLink::received, this, &Job::apply);
  connect(&link_, &ControllerLink::drained, this, [this] {
    const double quiet_seconds = state_.now_seconds - announced_at_seconds_;
    if (unannounced_ || quiet_seconds * 1000 > 1.5 * kTickMilliseconds) announce();
  });
  replace_client(services_.open_job);
}

Job::~Job() = default;

void Job::replace_client(const std::function<std::unique_ptr<JobClient>(JobHandlers)>& make_client) {
  const ControllerLink::Sink sink = link_.open_sink();
  std::shared_ptr<JobClient> next =
      make_client({[sink](Event event) { sink(std::move(event)); },
                   [this, sink](const JobSummary& summary) { sink([this, summary] { apply_summary(summary); }); }});
  const auto last = std::make_shared<std::shared_ptr<JobClient>>(std::exchange(client_, std::move(next)));
  reaper_.perform(*this, [last] { last->reset(); });
}

void Job::begin(JobPhase phase, JobOptions options) {
  state_ = {};
  state_.phase = phase;
  state_.options = std::move(options);
  stop_sent_ = false;
  summary_ = {};
  counted_tokens_.reset();
  leaving_ = false;
  launched_at_seconds_ = services_.now_seconds();
  tick_.start();
  Q_EMIT launched();
  announce();
}

void Job::launch(JobOptions options) {
  if (state_.active()) return;
  send(LaunchJob{options});
  begin(JobPhase::Launching, std::move(options));
}

void Job::attach(const ControllerPlace& place, const JobSummary& job) {
  if (state_.active()) return;
  replace_client([&](JobHandlers handlers) {
    // The controller may be on a host, which must get no secret without the user's seeing the question.
    handlers.event = [pass_on = std::move(handlers.event)](Event event) {
      if (auto* question = std::get_if<SecretQuestion>(&event)) question->prompt.subject.clear();
      pass_on(std::move(event));
    };
    return services_.attach_to_job(std::move(handlers), place, job.id);
  });
  begin(JobPhase::Launching, job.options);
  summary_ = job;
}

void Job::stop() {
  if (!state_.active()) return;
  leaving_ = false;
  stop_sent_ = true;
  state_.phase = JobPhase::Stopping;
  send(StopJob{});
  announce();
}

void Job::restart(const RestartJob& order) {
  state_.options.drill = order.drill;
  state_.active() ? send(order) : launch(state_.options);
}

void Job::detach() {
  if (!state_.active()) return;
  if (detached()) return leave();
  leaving_ = true;
  client_->detach();
}

void Job::leave() {
  const QString id = to_qt(summary_.id);
  replace_client(services_.open_job);
  begin(JobPhase::None, {});
  Q_EMIT left(id);
}

void Job::dismiss_verdict() {
  state_.verdict.reset();
  announce();
}

void Job::send(Command command) { client_->send(std::move(command)); }

void Job::announce() {
  if (state_.active()) {
    state_.now_seconds = services_.now_seconds() - launched_at_seconds_;
  } else {
    tick_.stop();
  }
  unannounced_ = false;
  announced_at_seconds_ = state_.now_seconds;
  Q_EMIT changed();
}

void Job::apply(const Event& event) {
  state_.now_seconds = services_.now_seconds() - launched_at_seconds_;
  bool concerns_state = true;
  std::visit(Overloaded{
                 [&](const HostProgress& progress) { apply_progress(progress); },
                 [&](const HostCheck& check) {
                   if (is_noteworthy(check)) state_.warnings.push_back(check);
                 },
                 [&](const Telemetry& telemetry) { concerns_state = apply_telemetry(telemetry); },
                 [&](const JobPlanned& planned) { state_.adopt(planned.plan); },
                 [&](const JobReady& ready) {
                   state_.model = ready.model;
                   if (state_.plan) std::ranges::move(ready_notes(ready), std::back_inserter(state_.plan->notes));
                 },
                 [&](const JobStatus& status) { apply_status(status); },
                 [&](const RequestVerdict& found) {
                   if (state_.halted() || stop_sent_) return;
                   state_.verdict = found.verdict;
                   state_.incident = found.incident;
                 },
                 [&](const JobRestarting& restart) {
                   if (stop_sent_) return;
                   // Its status comes next, but whoever hears of this event must not find the job ready.
                   apply_status({.phase = JobPhase::Launching, .restart = restart});
                   state_.hosts.clear();
                   state_.warnings.clear();
                   state_.model.reset();
                   if (state_.plan) state_.adopt(JobPlan(*state_.plan));
                 },
                 [&](const JobEnded& end) {
                   // A detached job stays listed until somebody has seen its end.
                   if (detached() && !stop_sent_) send(StopJob{});
                   state_.end = end;
                   state_.restart.reset();
                   state_.phase = JobPhase::Ended;
                 },
                 [&](const auto&) { concerns_state = false; },
             },
             event);
  unannounced_ = unannounced_ || concerns_state;
  Q_EMIT received(event);
}

// What was sent before the job heard of the user's stop would take that back, and the verdict that led to it.
void Job::apply_status(const JobStatus& status) {
  if (!stop_sent_) static_cast<JobStatus&>(state_) = status;
}

void Job::apply_progress(const HostProgress& progress) {
  const auto known = std::ranges::find(state_.hosts, progress.host, &HostProgress::host);
  if (known == state_.hosts.end()) {
    state_.hosts.push_back(progress);
  } else {
    *known = progress;
  }
}

/// Returns whether any rank has moved.
bool Job::apply_telemetry(const Telemetry& telemetry) {
  bool moved = false;
  for (const RankStatus& status : telemetry.ranks) {
    if (status.rank < 0 || std::cmp_greater_equal(status.rank, state_.ranks.size())) continue;
    RankState& rank = state_.ranks[status.rank];
    const bool is_fresh = !rank.status || !repeats(status, *rank.status);
    const bool rank_moved = !rank.status || has_moved(status, *rank.status);
    if (!is_fresh && !rank_moved) continue;
    if (is_fresh) rank.heard_at_seconds = state_.now_seconds;
    moved = moved || rank_moved;
    rank.status = status;
    rank.peak_bytes = std::max(rank.peak_bytes, rank.used_bytes().value_or(0));
  }
  return moved;
}

void Job::apply_summary(const JobSummary& summary) {
  unannounced_ = unannounced_ || !counted_tokens_ || summary.batch || summary.api_url != summary_.api_url ||
                 summary.api_failure.has_value() != summary_.api_failure.has_value();
  summary_ = summary;
  const double now = services_.now_seconds();
  if (!counted_tokens_ || now - counted_at_seconds_ >= kRateSeconds) {
    const int64_t tokens = summary.generated_tokens - counted_tokens_.value_or(summary.generated_tokens);
    state_.tokens_per_second = tokens > 0 ? static_cast<double>(tokens) / (now - counted_at_seconds_) : 0;
    counted_tokens_ = summary.generated_tokens;
    counted_at_seconds_ = now;
  }
  if (leaving_ && summary.detached) leave();
}

}  // namespace lockstep::ui
