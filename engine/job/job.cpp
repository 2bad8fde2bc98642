#include "engine/job/job.h"

#include <algorithm>
#include <exception>
#include <utility>

#include <fmt/ranges.h>

#include "engine/base/overloaded.h"
#include "engine/job/clocks.h"
#include "engine/job/launch/placement.h"

namespace lockstep {
namespace {

LaunchJob with_hosts_read(LaunchJob order) {
  read_hosts(order.options);
  return order;
}

}  // namespace

Job::Job(LaunchJob order, const JobServices& services, TaskQueue& tasks)
    : services_(services),
      tasks_(tasks),
      order_(with_hosts_read(std::move(order))),
      requests_(services.sink),
      grace_(order_.options),
      incidents_(order_.options, services.save) {
  publish();
  launch(order_);
  order_.options.variable_notes.clear();  // A restart does not repeat them.
}

void Job::settle() {
  const Overloaded report{[&](Event& event) { observe(std::move(event)); },
                          [&](Diagnosis& diagnosis) { record(std::move(diagnosis)); },
                          [&](RequestAccepted& accepted) { requests_.accept(accepted); }};
  do {
    while (!inbox_.empty() && !ended()) {
      Input input = std::move(inbox_.front());
      inbox_.pop_front();
      if (is_recording() && !may_overtake_verdict(input)) {
        deferred_.push_back(std::move(input));
      } else if (auto* command = std::get_if<Command>(&input)) {
        execute(std::move(*command));
      } else {
        std::visit(report, std::get<AttemptEvent>(input));
      }
    }
    if (is_serving()) feed_leader();
  } while (!inbox_.empty() && !ended());
  // Not at once in stop(), since the attempt may still have a verdict for some of them.
  if (status_.phase == JobPhase::Stopping && !is_recording()) requests_.end_all(fault());
}

bool Job::may_overtake_verdict(const Input& input) {
  if (const auto* command = std::get_if<Command>(&input)) return !holds_any_of<StopJob, RestartJob>(*command);
  const auto& reported = std::get<AttemptEvent>(input);
  const auto* event = std::get_if<Event>(&reported);
  if (event == nullptr) return std::holds_alternative<RequestAccepted>(reported);
  return holds_any_of<PrefillProgress, PromptScored, TokenGenerated, SequenceFinished, StepTraced, Telemetry>(*event);
}

void Job::execute(Command command) {
  const auto submit_all = [&](RequestGroup& group) {
    for (Request& request : group.requests) submit(std::move(request));
  };
  const auto list_folder = [&](ListFolder& request) {
    if (attempt_) return attempt_->handle(std::move(request));
    services_.sink(FolderListed{.host = request.host, .path = request.path, .failure = to_failure(no_job_running())});
  };
  const auto pass_answer = [&](auto& answer) {
    if (attempt_) attempt_->handle(std::move(answer));
  };
  std::visit(Overloaded{[&](Request& request) { submit(std::move(request)); }, submit_all,
                        [&](CancelRequest& order) { cancel({order.request, order.request}); },
                        [&](CancelRequests& range) { cancel(range); },
                        [&](MeasureDevice& order) { for_leader_.emplace_back(order); },
                        [&](LaunchJob& /*second*/) { services_.sink(JobEnded{to_failure(job_running_already())}); },
                        [&](RestartJob& order) { restart_by_hand(order); }, [&](StopJob& /*order*/) { stop(); },
                        list_folder, pass_answer},
             command);
}

void Job::observe(Event event) {
  const Secrets& secrets = incidents_.secrets();
  if (auto* line = std::get_if<LogLine>(&event)) line->text = secrets.redact(line->text);
  if (auto* check = std::get_if<HostCheck>(&event)) check->detail = secrets.redact(check->detail);
  if (auto* end = std::get_if<JobEnded>(&event); end != nullptr && end->failure) {
    end->failure->message = secrets.redact(end->failure->message);
  }
  if (!is_recording()) incidents_.note(event);
  std::visit(Overloaded{[&](PrefillProgress& progress) { requests_.accept(progress); },
                        [&](PromptScored& scored) { requests_.accept(std::move(scored)); },
                        [&](TokenGenerated& token) { accept(std::move(token)); },
                        [&](SequenceFinished& result) { accept(std::move(result)); },
                        [&](RequestFailed& failed) { accept(std::move(failed)); },
                        [&](JobPlanned& planned) { adopt(std::move(planned)); },
                        [&](JobReady& ready) { begin_serving(std::move(ready)); },
                        [&](JobEnded& end) { follow_attempt(std::move(end)); },
                        [&](auto& other) { services_.sink(std::move(other)); }},
             event);
}

void Job::tick(std::chrono::milliseconds elapsed) {
  if (attempt_) attempt_->tick(elapsed, is_serving() && !requests_.empty());
  grace_.advance(elapsed);
  publish_counts();
  settle();
  if (ended() || is_recording()) return;
  if (relaunch_seconds_ && steady_seconds() >= *relaunch_seconds_) launch(next_order());
  if (status_.condition == JobCondition::Stalled && grace_.has_run_out()) {
    status_.condition = JobCondition::Overdue;
    recovers() ? recover() : publish();
  }
  rehearse(elapsed);
  settle();
}

// Requests.

void Job::submit(Request request) {
  if (status_.phase != JobPhase::Stopping) return requests_.add(std::move(request));
  services_.sink(RequestFailed{request.id, fault().value_or(to_failure(job_stopped()))});
}

void Job::cancel(CancelRequests range) {
  for (const RequestId request : requests_.cancel(range)) for_leader_.emplace_back(CancelRequest{request});
}

template <typename Report>
void Job::accept(Report report) {
  if (policy_) policy_->trial().note_progress(report.request);
  requests_.accept(std::move(report));
}

void Job::feed_leader() {
  for (const RequestId request : requests_.take_refuted()) for_leader_.emplace_back(CancelRequest{request});
  for (Request& request : take_requests()) for_leader_.emplace_back(std::move(request));
  if (!for_leader_.empty()) attempt_->handle(LeaderCommands{std::exchange(for_leader_, {})});
}

std::vector<Request> Job::take_requests() {
  CrashTrial& trial = policy_.value().trial();
  if (trial.awaits_token()) return {};
  if (trial.is_active()) {
    std::optional<Request> next = requests_.empty() ? std::nullopt : trial.take_canary();
    if (!next) next = requests_.take_interrupted(plan_);
    if (next) {
      trial.put_on_trial(next->id);
      return {std::move(*next)};
    }
    trial.finish();
  }
  return requests_.take(plan_);
}

void Job::recall_requests() {
  for_leader_.clear();
  requests_.recall();
}

void Job::publish_counts() {
  if (std::exchange(published_counts_, requests_.counts()) != requests_.counts()) services_.sink(published_counts_);
}

// Verdicts.

void Job::record(Diagnosis diagnosis) {
  const std::optional<Verdict>& verdict = diagnosis.verdict;
  // Stopping disturbs the ranks, and must not replace the evidence of why they were stopped.
  const bool is_too_late = status_.phase == JobPhase::Stopping && !(verdict && concerns_one_request(*verdict));
  if (is_too_late || replaces_attempt_ || (status_.failed() && !diagnosis.permanent)) return;
  if (diagnosis.verdict && diagnosis.verdict->doubt) requests_.distrust(*diagnosis.verdict);
  incidents_.note_requests(requests_.prompts());
  recorder_ = std::jthread([this, diagnosis = std::move(diagnosis)]() mutable {
    std::optional<std::string> incident = incidents_.record(diagnosis);
    scope_.post([this, diagnosis = std::move(diagnosis), incident = std::move(incident)] {
      recorder_.join();
      inbox_ = std::exchange(deferred_, {});
      judge(diagnosis, incident);
    });
  });
}

void Job::judge(const Diagnosis& diagnosis, std::optional<std::string> incident) {
  if (diagnosis.verdict && concerns_one_request(*diagnosis.verdict)) {
    return services_.sink(RequestVerdict{*diagnosis.verdict, std::move(incident)});
  }
  if (diagnosis.verdict && halts(*diagnosis.verdict)) {
    suspects_ = find_suspects(devices_, *diagnosis.verdict, diagnosis.basis);
  }
  status_.verdict = diagnosis.verdict;
  status_.incident = std::move(incident);
  status_.grace = grace_.note(diagnosis);
  if (diagnosis.permanent) return recovers() && !status_.failed() ? recover() : give_up();
  status_.condition = status_.grace ? JobCondition::Stalled : JobCondition::Sound;
  if (grace_.has_run_out() && !recovers()) status_.condition = JobCondition::Overdue;
  publish();
}

void Job::recover() {
  RecoveryPolicy& policy = policy_.value();
  Verdict& verdict = status_.verdict.value();
  const RecoveryPolicy::FaultDecision decision = policy.after_fault(suspects_, steady_seconds());
  if (!decision.restarts) {
    verdict.evidence.push_back(
        fmt::format("The job has been restarted {} already, which is the limit (--restart-limit).",
                    policy.attempts() == 1 ? "once" : fmt::format("{} times", policy.attempts())));
    return give_up();
  }
  status_.condition = JobCondition::Stalled;
  if (!status_.grace) publish();  // A verdict without a grace has not been published yet.
  if (!decision.guilty) return restart(policy.attempts(), "");
  const std::string cause = "The request was given up, since it crashed a rank twice. " + verdict.message;
  restart(0, "without the request that caused it");
  requests_.end(*decision.guilty, Failure{ErrorKind::Fault, cause, ErrorCode::CrashesRanks});
}

void Job::give_up() {
  recall_requests();
  grace_.cancel();
  status_.condition = JobCondition::Failed;
  status_.grace.reset();
  status_.restart.reset();
  publish();
}

std::optional<Failure> Job::fault() const {
  if (!status_.halted()) return std::nullopt;
  return Failure{ErrorKind::Fault, status_.verdict.value().message};
}

/// Tries the left-out devices that are due, and restarts with them if they are fit.
void Job::rehearse(std::chrono::milliseconds elapsed) {
  const bool is_sound = status_.phase == JobPhase::Ready && !status_.halted();
  if (!rehearsal_) {
    if (!is_sound) return;
    std::vector<AvoidedDevice> due = policy_.value().due_devices(requests_.empty(), steady_seconds());
    if (!due.empty()) rehearsal_.emplace(services_.start_attempt, tasks_, next_order(), std::move(due));
    return;
  }
  std::optional<JobEnded> end = rehearsal_->tick(elapsed);
  if (!end) return;
  if (end->failure) end->failure->message = incidents_.secrets().redact(end->failure->message);
  std::vector<AvoidedDevice> devices = rehearsal_->devices();
  rehearsal_.reset();
  // A restart may have come between.
  const std::vector<AvoidedDevice> due = policy_.value().due_devices(true, steady_seconds());
  std::erase_if(devices, [&](const AvoidedDevice& device) { return std::ranges::find(due, device) == due.end(); });
  if (!is_sound || devices.empty()) return;
  if (policy_.value().after_rehearsal(devices, *end, steady_seconds())) {
    return restart(0, fmt::format("to use {} again", list_devices(devices)));
  }
  const std::string text =
      fmt::format("The job stays without {}. {}", list_devices(devices), end->failure.value().message);
  services_.sink(LogLine{.host = devices.front().host, .text = text});
}

// Attempts.

void Job::launch(LaunchJob order) {
  const auto report = [this](AttemptEvent event) {
    inbox_.emplace_back(std::in_place_type<AttemptEvent>, std::move(event));
  };
  relaunch_seconds_.reset();
  try {
    attempt_ = services_.start_attempt(std::move(order), tasks_, report);
  } catch (const std::exception& error) {
    report(JobEnded{to_failure(error)});
  }
}

LaunchJob Job::next_order() const {
  LaunchJob order = order_;
  order.options.avoided = policy_.value().strikes().left_out();
  // A smaller context would change where open requests end. Without any, fewer devices may choose their own.
  if (order.options.avoided.empty()) {
    order.options.plan.context = first_context_;
  } else if (!requests_.empty()) {
    order.options.plan.context = plan_.context;
  }
  return order;
}

void Job::adopt(JobPlanned planned) {
  if (planned.plan.misfit && before_restart_) return;  // The launch fails, and says why.
  plan_ = planned.plan;
  devices_ = planned.devices;
  if (!policy_) {
    policy_.emplace(order_.options, devices_);
    first_context_ = plan_.context;
    order_.pin = planned.pin;
  }
  services_.sink(std::move(planned));
}

void Job::begin_serving(JobReady ready) {
  if (replaces_attempt_) return;
  if (status_.phase == JobPhase::Launching && !status_.failed()) {
    policy_.value().note_ready(steady_seconds());
    before_restart_.reset();
    status_.phase = JobPhase::Ready;
    status_.restart.reset();
    publish();
  }
  ready.left_out = policy_.value().strikes().report();
  services_.sink(std::move(ready));
}

void Job::restart_by_hand(const RestartJob& order) {
  if (order_.goal != LaunchGoal::Run || !order_.restartable || !policy_) return;
  if (replaces_attempt_ || status_.phase == JobPhase::Stopping) return;
  const Suspects suspects = status_.halted() ? std::exchange(suspects_, {}) : Suspects{};
  policy_->restart_by_hand(order.without_suspects ? std::optional(suspects) : std::nullopt, steady_seconds());
  restart(policy_->attempts(), "", order.drill);
}

void Job::restart(int attempt, const std::string& occasion, std::optional<Drill> drill) {
  const bool has_cause = status_.halted();
  if (has_cause || !before_restart_) before_restart_ = status_;
  order_.options.drill = drill;
  recall_requests();
  announce_restart(
      attempt,
      {has_cause ? fmt::format("after the verdict '{}'", to_string(status_.verdict.value().kind)) : "", occasion});
  incidents_.close("The job was restarted.");
  replaces_attempt_ = attempt_ != nullptr;
  replaces_attempt_ ? attempt_->handle(StopJob{}) : launch(next_order());
}

void Job::announce_restart(int attempt, std::vector<std::string> circumstances, const std::string& remark) {
  if (const std::vector<AvoidedDevice> left_out = policy_.value().strikes().left_out(); !left_out.empty()) {
    circumstances.push_back(fmt::format("without {} if the rest can hold the model", list_devices(left_out)));
  }
  std::erase(circumstances, "");
  const JobRestarting notice{attempt,
                             circumstances.empty() ? "" : fmt::format("{}.{}", fmt::join(circumstances, ", "), remark)};
  services_.sink(notice);
  grace_.cancel();
  status_ = {.phase = JobPhase::Launching, .restart = notice};
  publish();
}

/// Decides what follows the attempt that has ended: another, a pause, a failed job or the job's end.
void Job::follow_attempt(JobEnded end) {
  attempt_.reset();
  if (std::exchange(replaces_attempt_, false)) return launch(next_order());
  if (status_.phase == JobPhase::Stopping || !before_restart_ || !end.failure) return finish(std::move(end));

  const std::vector<LeftOutDevice> left_out = policy_.value().strikes().report();
  const std::string why = "The restart failed: " + end.failure->message;
  if (const auto pause = status_.failed() ? std::nullopt : policy_.value().after_failed_launch(end, steady_seconds())) {
    relaunch_seconds_ = steady_seconds() + *pause;
    return announce_restart(0, {*pause > 0 ? fmt::format("again in {:g} s", *pause) : "again"}, " " + why);
  }
  status_ = {JobPhase::Launching};
  if (!before_restart_->halted()) {
    end.failure = Failure{ErrorKind::Fault, why};
    return finish(std::move(end));
  }
  status_.incident = before_restart_->incident;
  Verdict& verdict = status_.verdict.emplace(before_restart_->verdict.value());
  verdict.message += " " + why;
  verdict.advice.clear();
  for (const LeftOutDevice& device : left_out) {
    verdict.evidence.push_back(fmt::format("It did without {}{}{}. {}", device.device,
                                           device.device.empty() ? "" : " of ", device.host, device.reason));
  }
  give_up();
}

void Job::stop() {
  incidents_.close("The job was stopped.");
  grace_.cancel();
  replaces_attempt_ = false;
  status_.phase = JobPhase::Stopping;
  status_.grace.reset();
  status_.restart.reset();
  publish();
  attempt_ ? attempt_->handle(StopJob{}) : finish({});
}

void Job::finish(JobEnded end) {
  rehearsal_.reset();
  incidents_.close("The job ended.");
  requests_.end_all(status_.halted() ? fault() : end.failure);
  publish_counts();
  status_.phase = JobPhase::Ended;
  services_.sink(std::move(end));
}

}  // namespace lockstep
