#include "app/cli/job_session.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "app/cli/commands.h"
#include "app/cli/terminal/host_dialogue.h"
#include "app/cli/terminal/terminal.h"
#include "app/cli/terminal/text_format.h"
#include "app/options/job_arguments.h"
#include "engine/base/overloaded.h"
#include "engine/base/units.h"

namespace lockstep::cli {

void show_ready(const JobReady& ready) {
  terminal().clear_progress();
  if (ready.model.inexact) terminal().note(*ready.model.inexact);
  for (const std::string& note : ready.model.notes) terminal().note(note);
}

void show_log(const LogLine& line) {
  terminal().note(line.rank ? fmt::format("[{} rank {}] {}", line.host, *line.rank, line.text)
                            : fmt::format("[{}] {}", line.host, line.text));
}

void show_verdict(const Verdict& verdict, const std::optional<std::string>& incident) {
  terminal().note(fmt::format("lockstep: {}: {}", to_string(verdict.kind), verdict.message));
  for (const std::string& line : verdict.evidence) terminal().note("  " + line);
  if (!verdict.advice.empty()) terminal().note(verdict.advice);
  if (incident)
    terminal().note(fmt::format("The incident is kept. To read it again: lockstep explain {}", shell_word(*incident)));
}

bool has_new_verdict(const JobStatus& status, const JobStatus& before) {
  if (!status.verdict || !before.verdict) return status.verdict.has_value();
  return !is_same_fault(*status.verdict, *before.verdict) || (status.failed() && !before.failed()) ||
         (status.verdict->names_links && !before.verdict->names_links);
}

void SessionOptions::declare(const OptionGroup& options) {
  declare_json_flag(options, json);
  options.flag("--verbose", "Show the logs of hosts and ranks", verbose);
  declare_job_options(options, job);
}

JobSession::JobSession(const SessionOptions& options, LaunchGoal goal)
    : JobSession(options, [](EventSink sink) { return start_controller(default_node_program(), std::move(sink)); }) {
  owns_job_ = true;
  send(LaunchJob{options.job, goal, options.job.faults.recover});
}

JobSession::JobSession(const SessionOptions& options, const ControllerFactory& make_controller)
    : options_(options), controller_(make_controller([this](Event event) {
        if (is_wanted(event)) events_.push(std::move(event));
      })) {}

JobSession::~JobSession() {
  try {
    owns_job_ ? stop() : terminal().clear_progress();
  } catch (const std::exception& error) {
    terminal().note(error.what());  // The controller's destructor still stops the job.
  }
}

// What would never be shown must not pile up while standard output is blocked, by a pager for instance.
bool JobSession::is_wanted(const Event& event) {
  if (std::holds_alternative<JobReady>(event)) ready_seen_ = true;
  if (std::holds_alternative<JobRestarting>(event)) ready_seen_ = false;
  if (std::holds_alternative<Telemetry>(event)) return !ready_seen_ || keeps_telemetry_;
  if (std::holds_alternative<RequestCounts>(event)) return false;
  return options_.verbose || !std::holds_alternative<LogLine>(event);
}

Event JobSession::next() {
  while (true) {
    if (std::optional<Event> event = poll()) return std::move(*event);
  }
}

std::optional<Event> JobSession::poll(std::chrono::milliseconds timeout) {
  check_interrupt();
  if (status_.given_up()) throw JobFault(latest_fault_.value());
  std::optional<Event> event = events_.pop(timeout);
  if (event) {
    loaded_ = loaded_ || std::holds_alternative<JobReady>(*event);
    show(*event);
  }
  return event;
}

void JobSession::show(const Event& event) {
  const auto planned = [&](const JobPlanned& job) {
    for (const std::string& note : job.plan.notes) terminal().note(note);
    weight_bytes_ = 0;
    for (const RankPlan& rank : job.plan.ranks) weight_bytes_ += rank.memory.weight_bytes + rank.memory.host_bytes;
  };
  const auto ended = [&](const JobEnded& end) {
    ended_ = true;
    throw Error(end.failure.value_or(Failure{.message = "The job ended early."}));
  };
  const auto request_verdict = [&](const RequestVerdict& found) {
    saw_verdict_ = true;
    latest_fault_.emplace(found.verdict, options_.json, found.incident);
    show_verdict(found.verdict, found.incident);
  };
  attend_to_hosts(event, *controller_);
  std::visit(Overloaded{planned, [&](const Telemetry& telemetry) { show_loading(telemetry); },
                        [](const JobReady& ready) { show_ready(ready); }, [](const LogLine& line) { show_log(line); },
                        [&](const JobStatus& status) { show_status(status); }, request_verdict,
                        [&](const JobRestarting& restart) { show_restart(restart); }, ended,
                        [](const auto& /*for_the_command*/) {}},
             event);
}

void JobSession::show_loading(const Telemetry& telemetry) const {
  if (loaded_) return;
  int64_t loaded_bytes = 0;
  RankPhase slowest = RankPhase::Joining;
  for (const RankStatus& rank : telemetry.ranks) {
    loaded_bytes += rank.recorder.loaded_bytes;
    slowest = std::min(slowest, rank.recorder.phase);
  }
  terminal().show_progress(fmt::format("{}: {} of {} of weights", to_string(slowest), format_bytes(loaded_bytes),
                                       format_bytes(weight_bytes_)),
                           loaded_bytes, weight_bytes_);
}

void JobSession::show_status(const JobStatus& status) {
  const JobStatus before = std::exchange(status_, status);
  if (before.halted() && !status.halted()) terminal().note("The job is moving again.");
  if (!status.verdict) return;
  saw_verdict_ = true;
  const bool is_new =
      status.halted() ? has_new_verdict(status, before) : warned_ranks_.insert(status.verdict->ranks).second;
  if (is_new) show_verdict(*status.verdict, status.incident);
  if (status.halted()) latest_fault_.emplace(*status.verdict, options_.json, status.incident);
  if (!status.grace || status.grace->seconds <= 0) return;
  if (!before.grace || before.grace->number != status.grace->number) show_grace(*status.grace);
  if (status.given_up()) terminal().note("It has not moved.");
}

void JobSession::show_grace(const Grace& grace) const {
  const bool is_back = grace.includes_backoff;
  terminal().note(fmt::format(
      "{}{} the job unless it moves within {:g} s ({}{}).", is_back ? "The hosts reach each other. " : "",
      options_.job.faults.recover ? "Restarting" : "Stopping", is_back ? std::ceil(grace.seconds) : grace.seconds,
      grace.is_for_outage ? "--reconnect-grace" : "--stall-grace", is_back ? ", after TCP's back-off" : ""));
}

void JobSession::show_restart(const JobRestarting& restart) {
  status_ = {};
  warned_ranks_.clear();
  loaded_ = false;
  const std::string count =
      fmt::format(" This is attempt {} of {}.", restart.attempt, options_.job.faults.restart_limit);
  terminal().note(restart.attempt > 0 ? restart.sentence() + count : restart.sentence());
}

void JobSession::raise(const RequestFailed& failed) const {
  if (failed.failure.code == ErrorCode::CrashesRanks) terminal().note("lockstep: " + failed.failure.message);
  if (failed.has_verdict() && latest_fault_) throw JobFault(*latest_fault_);
  throw Error(failed.failure);
}

// The first signal stops the job, and the second hurries that.
void JobSession::stop() {
  for (int signals_handled = -1; !ended_;) {
    if (signals_handled != interrupt_count()) {
      signals_handled = interrupt_count();
      send(StopJob{});
    }
    const std::optional<Event> event = events_.pop(kInterruptLatency);
    if (!event) continue;
    if (const auto* line = std::get_if<LogLine>(&*event)) show_log(*line);
    if (const auto* end = std::get_if<JobEnded>(&*event)) {
      ended_ = true;
      for (const std::string& host : end->unreachable_hosts) {
        terminal().note(fmt::format("{} did not confirm that its ranks have ended. They stop by themselves.", host));
      }
    }
  }
  terminal().clear_progress();
}

}  // namespace lockstep::cli
