#include "ui/models/job.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "engine/base/overloaded.h"

namespace lockstep::ui {
namespace {

constexpr int kDrainMilliseconds = 25;
constexpr double kQuietRefreshSeconds = 0.5;  // Ages grow even when nothing is reported.
constexpr int kMostQueuedLogLines = 2000;

/// The controller repeats the last status of a rank whose agent is silent. A live agent's durations always move.
bool repeats(const RankStatus& latest, const RankStatus& before) {
  return latest.recorder.heartbeat == before.recorder.heartbeat &&
         latest.heartbeat_age_seconds == before.heartbeat_age_seconds &&
         latest.unmoved_seconds == before.unmoved_seconds;
}

}  // namespace

/// Carries events from the controller's thread. What arrives without being asked for is bounded: telemetry replaces
/// the one that is still queued, and a flood of log lines is counted instead of kept.
class Job::Inbox {
 public:
  void push(Event event) {
    const std::lock_guard lock(mutex_);
    if (std::holds_alternative<LogLine>(event) && ++log_lines_ > kMostQueuedLogLines) return;
    if (std::holds_alternative<Telemetry>(event)) {
      std::erase_if(events_, [](const Event& queued) { return std::holds_alternative<Telemetry>(queued); });
    }
    events_.push_back(std::move(event));
  }

  std::vector<Event> take() {
    const std::lock_guard lock(mutex_);
    if (const int dropped = std::exchange(log_lines_, 0) - kMostQueuedLogLines; dropped > 0) {
      events_.emplace_back(LogLine{.text = fmt::format("{} log lines came too fast and were dropped.", dropped)});
    }
    return std::exchange(events_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Event> events_;
  int log_lines_ = 0;
};

Job::Job(const ControllerFactory& make_controller, QObject* parent)
    : QObject(parent),
      inbox_(std::make_unique<Inbox>()),
      controller_(make_controller([inbox = inbox_.get()](Event event) { inbox->push(std::move(event)); })) {
  drain_timer_.setInterval(kDrainMilliseconds);
  connect(&drain_timer_, &QTimer::timeout, this, &Job::drain);
}

Job::~Job() = default;

void Job::launch(JobOptions options) {
  if (state_.active()) return;
  state_ = {.phase = JobPhase::Launching, .options = std::move(options)};
  announced_at_seconds_ = 0;
  clock_.start();
  drain_timer_.start();
  send(LaunchJob{state_.options});
  Q_EMIT launched();
  Q_EMIT changed();
}

void Job::stop() {
  restarting_ = false;
  if (!state_.active()) return;
  state_.phase = JobPhase::Stopping;
  send(StopJob{});
  Q_EMIT changed();
}

void Job::restart() {
  stop();
  restarting_ = state_.active();
  if (restarting_) return;
  JobOptions options = state_.options;
  options.drill.reset();
  launch(std::move(options));
}

void Job::dismiss_verdict() {
  state_.verdict.reset();
  Q_EMIT changed();
}

void Job::send(Command command) { controller_->send(std::move(command)); }

void Job::drain() {
  state_.now_seconds = static_cast<double>(clock_.elapsed()) / 1000;
  bool announce = state_.now_seconds - announced_at_seconds_ >= kQuietRefreshSeconds;
  for (const Event& event : inbox_->take()) {
    announce = apply(event) || announce;
    Q_EMIT received(event);
  }
  if (!state_.active()) drain_timer_.stop();
  if (announce) {
    announced_at_seconds_ = state_.now_seconds;
    Q_EMIT changed();
  }
  if (restarting_ && !state_.active()) restart();
}

/// Returns whether the event is of a kind that changes the state.
bool Job::apply(const Event& event) {
  bool concerns_state = true;
  std::visit(Overloaded{
                 [&](const HostProgress& progress) { apply_progress(progress); },
                 [&](const Telemetry& telemetry) { apply_telemetry(telemetry); },
                 [&](const JobPlanned& planned) {
                   state_.plan = planned.plan;
                   state_.ranks.clear();
                   for (const RankPlan& rank : planned.plan.ranks) state_.ranks.push_back({.plan = rank});
                 },
                 [&](const JobReady& ready) {
                   state_.model = ready.model;
                   if (ready.model.inexact && state_.plan) state_.plan->notes.push_back(*ready.model.inexact);
                   if (state_.phase == JobPhase::Launching) state_.phase = JobPhase::Ready;
                 },
                 [&](const VerdictChanged& change) {
                   // Stopping disturbs the ranks, and must not replace the evidence of why the user stopped them.
                   if (state_.phase != JobPhase::Stopping) state_.verdict = change.verdict;
                 },
                 [&](const JobEnded& end) {
                   state_.end = end;
                   state_.phase = JobPhase::Ended;
                 },
                 [&](const auto&) { concerns_state = false; },
             },
             event);
  return concerns_state;
}

void Job::apply_progress(const HostProgress& progress) {
  const auto known = std::ranges::find(state_.hosts, progress.host, &HostProgress::host);
  if (known == state_.hosts.end()) {
    state_.hosts.push_back(progress);
  } else {
    *known = progress;
  }
}

void Job::apply_telemetry(const Telemetry& telemetry) {
  for (const RankStatus& status : telemetry.ranks) {
    if (status.rank < 0 || std::cmp_greater_equal(status.rank, state_.ranks.size())) continue;
    RankState& rank = state_.ranks[status.rank];
    if (!rank.status || !repeats(status, *rank.status)) rank.heard_at_seconds = state_.now_seconds;
    rank.status = status;
  }
}

}  // namespace lockstep::ui
