#include "app/cli/job_session.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include <unistd.h>

#include "app/cli/cluster/host_dialogue.h"
#include "app/cli/terminal.h"
#include "app/options/job_arguments.h"
#include "engine/base/overloaded.h"
#include "engine/base/units.h"

namespace lockstep::cli {
namespace {

std::atomic<int> last_signal = 0;
std::atomic<int> signal_count = 0;

// The first stops the job, the second hurries that, and the third leaves it to the closing channels.
void on_signal(int number) {
  last_signal = number;
  if (++signal_count == 3) ::_exit(128 + number);
}

void catch_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    action.sa_handler = on_signal;
    action.sa_flags = 0;  // No SA_RESTART, so that a question at the terminal gives way.
    ::sigaction(number, &action, nullptr);
  }
}

void show_ready(const JobReady& ready) {
  terminal().clear_progress();
  if (ready.model.inexact) terminal().note(*ready.model.inexact);
}

}  // namespace

void show_log(const LogLine& line) {
  terminal().note(line.rank ? fmt::format("[{} rank {}] {}", line.host, *line.rank, line.text)
                            : fmt::format("[{}] {}", line.host, line.text));
}

void show_verdict(const Verdict& verdict, const std::optional<std::string>& incident) {
  terminal().note(fmt::format("lockstep: {}: {}", to_string(verdict.kind), verdict.message));
  for (const std::string& line : verdict.evidence) terminal().note("  " + line);
  if (!verdict.advice.empty()) terminal().note(verdict.advice);
  if (incident) terminal().note(fmt::format("The incident is kept. To read it again: lockstep explain {}", *incident));
}

void SessionOptions::declare(const OptionGroup& options) {
  options.flag("--json", "Print only JSON, one object a line", json);
  options.flag("--verbose", "Show the logs of hosts and ranks", verbose);
  declare_job_options(options, job);
}

JobSession::JobSession(const SessionOptions& options, LaunchGoal goal)
    : JobSession(options,
                 [](EventSink sink) { return start_supervised_controller(default_node_program(), std::move(sink)); }) {
  owns_job_ = true;
  send(LaunchJob{options.job, goal});
}

JobSession::JobSession(const SessionOptions& options, const ControllerFactory& make_controller)
    : options_(options), controller_(make_controller([this](Event event) {
        if (is_wanted(event)) events_.push(std::move(event));
      })) {
  catch_signals();
}

JobSession::~JobSession() {
  try {
    owns_job_ ? stop() : terminal().clear_progress();
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);  // The controller's destructor still stops the job.
  }
}

// What would never be shown must not pile up while standard output is blocked, by a pager for instance.
bool JobSession::is_wanted(const Event& event) {
  if (std::holds_alternative<JobReady>(event)) ready_seen_ = true;
  if (std::holds_alternative<JobRestarting>(event)) ready_seen_ = false;
  if (std::holds_alternative<Telemetry>(event)) return !ready_seen_ || options_.wants_telemetry;
  return options_.verbose || !std::holds_alternative<LogLine>(event);
}

Event JobSession::next() {
  while (true) {
    if (std::optional<Event> event = poll()) return std::move(*event);
  }
}

std::optional<Event> JobSession::poll(std::chrono::milliseconds patience) {
  if (signal_count > 0) throw Interrupted(last_signal);
  std::optional<Event> event = events_.pop(patience);
  if (event) {
    loaded_ = loaded_ || std::holds_alternative<JobReady>(*event);
    show(*event);
  } else {
    check_grace();
  }
  return event;
}

bool JobSession::dismiss_interrupt() {
  int single = 1;
  return last_signal == SIGINT && signal_count.compare_exchange_strong(single, 0);
}

void JobSession::await_signal() {
  while (signal_count == 0) std::this_thread::sleep_for(kSignalLatency);
}

void JobSession::show(const Event& event) {
  const auto planned = [&](const JobPlanned& job) {
    for (const std::string& note : job.plan.notes) terminal().note(note);
    weight_bytes_ = 0;
    for (const RankPlan& rank : job.plan.ranks) weight_bytes_ += rank.memory.weight_bytes + rank.memory.host_bytes;
  };
  const auto ended = [&](const JobEnded& end) {
    ended_ = true;
    const Failure failure = end.failure.value_or(Failure{.message = "The job ended early."});
    throw Error(failure.kind, failure.message);
  };
  attend_to_hosts(event, *controller_);
  std::visit(Overloaded{planned, [&](const Telemetry& telemetry) { show_loading(telemetry); },
                        [](const JobReady& ready) { show_ready(ready); }, [](const LogLine& line) { show_log(line); },
                        [&](const VerdictChanged& change) { judge(change); },
                        [&](const JobRestarting& restart) { show_restart(restart); }, ended,
                        [](const auto& /*for_the_command*/) {}},
             event);
  if (std::holds_alternative<VerdictChanged>(event)) check_grace();
}

void JobSession::show_loading(const Telemetry& telemetry) const {
  check_grace();  // Steady telemetry leaves no quiet moment for that.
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

void JobSession::judge(const VerdictChanged& change) {
  if (!change.verdict) {
    if (std::exchange(stall_, std::nullopt)) terminal().note("The job is moving again.");
    return;
  }
  const Verdict& verdict = *change.verdict;
  saw_verdict_ = true;
  if (verdict.kind == VerdictKind::Slow) {
    if (slow_ranks_.insert(verdict.ranks).second) show_verdict(verdict, change.incident);
    return;
  }
  const bool reworded = stall_ && stall_->verdict->kind == verdict.kind && stall_->verdict->ranks == verdict.ranks;
  if (change.permanent || !reworded) show_verdict(verdict, change.incident);
  if (change.permanent) throw fault_of(change);
  if (verdict.kind == VerdictKind::NonFinite) {
    request_verdict_ = change;
    return;
  }
  if (!stall_) stall_named_ = Clock::now();
  const double grace = grace_seconds(options_.job, verdict.kind);
  if (may_clear(verdict.kind) && grace > 0 && (!stall_ || stall_->verdict->kind != verdict.kind)) {
    terminal().note(fmt::format("{} the job unless it moves within {:g} s ({}).",
                                options_.job.faults.recover ? "Restarting" : "Stopping", grace,
                                verdict.kind == VerdictKind::Unreachable ? "--reconnect-grace" : "--stall-grace"));
  }
  stall_ = change;
}

void JobSession::show_restart(const JobRestarting& restart) {
  stall_.reset();
  slow_ranks_.clear();
  loaded_ = false;
  terminal().note(
      fmt::format("{} This is attempt {} of {}.", restart.reason, restart.attempt, options_.job.faults.restart_limit));
}

// With --recover, the supervisor keeps the time.
void JobSession::check_grace() const {
  if (!stall_ || options_.job.faults.recover) return;
  const std::chrono::duration<double> lasted = Clock::now() - stall_named_;
  const double grace = grace_seconds(options_.job, stall_->verdict->kind);
  if (lasted.count() < grace) return;
  if (grace > 0) terminal().note("It has not moved.");
  throw fault_of(*stall_);
}

JobFault JobSession::fault_of(const VerdictChanged& change) const {
  return {change.verdict.value(), options_.json, change.incident};
}

void JobSession::raise(const RequestFailed& failed) const {
  if (failed.nonfinite_step && request_verdict_) throw fault_of(*request_verdict_);
  throw Error(failed.failure.kind, failed.failure.message);
}

void JobSession::stop() {
  for (int signals_heeded = -1; !ended_;) {
    if (signals_heeded != signal_count) {
      signals_heeded = signal_count;
      send(StopJob{});
    }
    const std::optional<Event> event = events_.pop(kSignalLatency);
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

void require_text(const RankReady& model, bool chat) {
  if (!model.has_tokenizer) throw bad_input("The model has no tokenizer, so it cannot take text.");
  if (chat && !model.has_chat_template) {
    throw bad_input("The model has no usable chat template. Choose a chat or instruct model, or send plain prompts.");
  }
}

}  // namespace lockstep::cli
