#include "engine/job/recovery/supervised_job.h"

#include <algorithm>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/job/launch/placement.h"

namespace lockstep {
namespace {

LaunchJob with_hosts_read(LaunchJob order) {
  read_hosts(order.options);
  return order;
}

}  // namespace

SupervisedJob::SupervisedJob(LaunchJob order, const Services& services)
    : services_(services),
      order_(with_hosts_read(std::move(order))),
      incidents_(order_.options, services.save_incident),
      requests_(services.sink) {
  services_.inner.send(order_);
  order_.options.variable_notes.clear();
}

void SupervisedJob::handle_command(Command command) {
  const bool ends_ranks = std::holds_alternative<StopJob>(command) || std::holds_alternative<RestartJob>(command);
  if (ends_ranks && recorder_.joinable()) {
    waiting_.emplace_back(std::in_place_type<Command>, std::move(command));
    return;
  }
  const auto cancel = [&](CancelRequest& order) {
    if (requests_.cancel(order.request)) services_.inner.send(order);
  };
  std::visit(Overloaded{[&](Request& request) { submit({{std::move(request)}}); },
                        [&](RequestGroup& group) { submit(std::move(group)); }, cancel,
                        [&](StopJob& /*order*/) { stop(); }, [&](RestartJob& order) { restart_as_told(order); },
                        [&](auto& other) { services_.inner.send(std::move(other)); }},
             command);
}

void SupervisedJob::handle_event(Input input) {
  auto* event = std::get_if<Event>(&input);
  if (auto* recorded = std::get_if<Recorded>(&input)) {
    recorder_.join();
    judge(std::move(recorded->change));
    catch_up();
  } else if (recorder_.joinable() && (event == nullptr || !can_pass_verdict(*event))) {
    waiting_.emplace_back(std::in_place_type<Input>, std::move(input));
  } else if (event != nullptr) {
    handle(std::move(*event));
  } else if (const auto* rehearsed = std::get_if<Rehearsed>(&input)) {
    conclude_rehearsal(rehearsed->end);
  } else {
    expects_send_more_ = false;
    if (requests_.has_unsent()) dispatch();
  }
}

bool SupervisedJob::can_pass_verdict(const Event& event) const {
  const bool is_answer = std::holds_alternative<TokenGenerated>(event) ||
                         std::holds_alternative<PrefillProgress>(event) ||
                         std::holds_alternative<SequenceFinished>(event);
  return phase_ == Phase::Ready && (is_answer || std::holds_alternative<Telemetry>(event));
}

void SupervisedJob::catch_up() {
  for (auto& next : std::exchange(waiting_, {})) {
    if (ended()) return;
    std::visit(Overloaded{[&](Input& input) { handle_event(std::move(input)); },
                          [&](Command& command) { handle_command(std::move(command)); }},
               next);
  }
}

void SupervisedJob::handle(Event event) {
  const Secrets& secrets = incidents_.secrets();
  if (auto* line = std::get_if<LogLine>(&event)) line->text = secrets.redact(line->text);
  if (auto* check = std::get_if<HostCheck>(&event)) check->detail = secrets.redact(check->detail);
  if (auto* end = std::get_if<JobEnded>(&event); end != nullptr && end->failure) {
    end->failure->message = secrets.redact(end->failure->message);
  }
  if (!recorder_.joinable()) incidents_.note(event);
  const auto prefill = [&](PrefillProgress& progress) {
    if (!holds_requests_) services_.sink(progress);
  };
  std::visit(Overloaded{prefill, [&](TokenGenerated& token) { accept(std::move(token)); },
                        [&](SequenceFinished& result) { accept(std::move(result)); },
                        [&](RequestFailed& failed) { accept(std::move(failed)); },
                        [&](JobPlanned& planned) { adopt(std::move(planned)); },
                        [&](JobReady& ready) { resume(std::move(ready)); },
                        [&](VerdictChanged& change) { record(std::move(change)); },
                        [&](JobEnded& end) { go_on_after(std::move(end)); },
                        [&](auto& other) { services_.sink(std::move(other)); }},
             event);
}

void SupervisedJob::tick() {
  if (recorder_.joinable()) return;
  if (phase_ == Phase::Pausing && steady_seconds() >= retry_seconds_) launch();
  if (!is_running() || !order_.options.faults.recover) return;
  if (clock_.is_overdue(order_.options)) return recover();
  if (phase_ == Phase::Ready && !fault_ && !rehearsal_) rehearse();
}

void SupervisedJob::submit(RequestGroup group) {
  for (Request& request : group.requests) requests_.add(std::move(request));
  dispatch();
  if (holds_requests_ && phase_ == Phase::Stopping) {
    requests_.end_all(failure().value_or(Failure{.message = "The job has been stopped."}));
  }
}

void SupervisedJob::dispatch() {
  if (holds_requests_) return;
  if (policy_ && policy_->trial().is_active()) {
    CrashTrial& trial = policy_->trial();
    if (trial.awaits_token()) return;
    std::optional<Request> next = requests_.size() > 0 ? trial.take_canary() : std::nullopt;
    if (!next) next = requests_.take_orphan();
    if (next) {
      trial.put_on_trial(next->id);
      return services_.inner.send(std::move(*next));
    }
    trial.finish();
  }
  if (expects_send_more_) return;
  services_.inner.send(requests_.take_unsent());
  expects_send_more_ = requests_.has_unsent();
  if (expects_send_more_) services_.post(SendMore{});
}

template <typename Report>
void SupervisedJob::accept(Report&& report) {
  // What a job still says of requests that it has lost will be said again by the next.
  if (holds_requests_) return;
  const RequestId request = report.request;
  requests_.accept(std::forward<Report>(report));
  if (policy_ && policy_->trial().note_progress(request)) dispatch();
}

void SupervisedJob::adopt(JobPlanned planned) {
  if (planned.plan.misfit && restart_cause_) return;  // The launch fails, and says why.
  JobPin pin = std::exchange(planned.pin, {});
  context_ = planned.plan.context;
  devices_ = planned.devices;
  if (!policy_) {
    policy_.emplace(order_.options, devices_);
    first_context_ = context_;
    order_.pin = std::move(pin);
  }
  services_.sink(std::move(planned));
}

void SupervisedJob::resume(JobReady ready) {
  if (phase_ == Phase::Ending) return;
  ready.left_out = policy_.value().strikes().report();
  services_.sink(std::move(ready));
  if (phase_ != Phase::Launching || (fault_ && fault_->permanent)) return;
  phase_ = Phase::Ready;
  policy_.value().note_ready(steady_seconds());
  if (!std::exchange(restart_cause_, std::nullopt)) return;
  holds_requests_ = false;
  dispatch();
}

void SupervisedJob::record(VerdictChanged change) {
  if (phase_ == Phase::Ending || (fault_ && fault_->permanent && !change.permanent)) return;
  if (change.permanent || is_stall(change)) suspects_ = find_suspects(devices_, change);
  incidents_.note_requests(requests_);
  recorder_ = std::jthread([this, change = std::move(change)]() mutable {
    incidents_.record(change);
    services_.post(Recorded{std::move(change)});
  });
}

void SupervisedJob::judge(VerdictChanged change) {
  const bool concerns_one_request = change.verdict && change.verdict->kind == VerdictKind::NonFinite;
  if (concerns_one_request || phase_ == Phase::Stopping) return services_.sink(std::move(change));
  const bool given_up = fault_ && fault_->permanent;
  clock_.note(change);
  fault_ = change.permanent || is_stall(change) ? std::optional(change) : std::nullopt;
  if (change.permanent) hold_requests();
  if (change.permanent && order_.options.faults.recover && !given_up) return recover();
  services_.sink(std::move(change));
}

void SupervisedJob::recover() {
  RecoveryPolicy& policy = policy_.value();
  VerdictChanged& fault = fault_.value();
  Verdict& verdict = fault.verdict.value();
  suspects_.reason = verdict.message;
  const RecoveryPolicy::FaultDecision decision = policy.after_fault(suspects_, steady_seconds());
  if (!decision.restarts) {
    const int attempts = policy.attempts();
    verdict.evidence.push_back(
        fmt::format("The job has been restarted {} already, which is the limit (--restart-limit).",
                    attempts == 1 ? "once" : fmt::format("{} times", attempts)));
    return give_up();
  }
  if (std::exchange(fault.permanent, false)) services_.sink(fault);
  if (!decision.guilty) return restart(policy.attempts(), "");
  const Failure cause{ErrorKind::Fault, "The request was given up, since it crashed a rank twice. " + verdict.message};
  restart(0, ", without the request that caused it");
  requests_.accept(RequestFailed{.request = *decision.guilty, .failure = cause, .crashed_ranks = true});
}

void SupervisedJob::give_up() {
  hold_requests();
  clock_ = {};
  fault_.value().permanent = true;
  services_.sink(fault_.value());
}

void SupervisedJob::rehearse() {
  std::vector<AvoidedDevice> due = policy_.value().due_devices(requests_.size() == 0, steady_seconds());
  if (due.empty()) return;
  rehearsal_.emplace(services_.make_controller, next_order(), std::move(due),
                     [this](JobEnded end) { services_.post(Rehearsed{std::move(end)}); });
}

void SupervisedJob::conclude_rehearsal(const JobEnded& end) {
  if (!rehearsal_) return;
  std::vector<AvoidedDevice> devices = rehearsal_->devices();
  rehearsal_.reset();
  // A restart may have come between.
  const std::vector<AvoidedDevice> due = policy_.value().due_devices(true, steady_seconds());
  std::erase_if(devices, [&](const AvoidedDevice& device) { return std::ranges::find(due, device) == due.end(); });
  if (phase_ != Phase::Ready || fault_ || devices.empty()) return;
  if (policy_.value().after_rehearsal(devices, end, steady_seconds())) {
    return restart(0, fmt::format(" to use {} again", list_devices(devices)));
  }
  services_.sink(LogLine{.host = devices.front().host,
                         .text = incidents_.secrets().redact(fmt::format(
                             "The job stays without {}. {}", list_devices(devices), end.failure.value().message))});
}

void SupervisedJob::restart_as_told(const RestartJob& order) {
  const bool can_restart = is_running() || !is_launched();
  if (order_.goal != LaunchGoal::Run || !order_.restartable || !policy_ || !can_restart) return;
  const Suspects suspects = fault_ ? std::exchange(suspects_, {}) : Suspects{};
  policy_->restart_by_hand(order.without_suspects ? std::optional(suspects) : std::nullopt, steady_seconds());
  restart(policy_->attempts(), "", order.drill);
}

void SupervisedJob::restart(int attempt, const std::string& occasion, std::optional<Drill> drill) {
  const std::string cause = fault_ ? fmt::format(" after the verdict '{}'", to_string(fault_->verdict->kind)) : "";
  order_.options.drill = drill;
  hold_requests();
  if (fault_ || !restart_cause_) restart_cause_ = fault_.value_or(VerdictChanged{});
  fault_.reset();
  clock_ = {};
  services_.sink(JobRestarting{attempt, fmt::format("Restarting{}{}{}.", cause, occasion, describe_left_out())});
  incidents_.close("The job was restarted.");
  if (!is_launched()) return launch();
  phase_ = Phase::Ending;
  services_.inner.send(StopJob{});
}

LaunchJob SupervisedJob::next_order() const {
  LaunchJob order = order_;
  order.options.avoided = policy_.value().strikes().left_out();
  // A smaller context would change where open requests end. Without any, fewer devices may choose their own.
  if (order.options.avoided.empty()) {
    order.options.plan.context = first_context_;
  } else if (requests_.size() > 0) {
    order.options.plan.context = context_;
  }
  return order;
}

void SupervisedJob::launch() {
  phase_ = Phase::Launching;
  services_.inner.send(next_order());
}

void SupervisedJob::go_on_after(JobEnded end) {
  if (phase_ == Phase::Ending) return launch();
  if (phase_ == Phase::Stopping || !restart_cause_ || !end.failure) return finish(std::move(end));

  const std::vector<LeftOutDevice> left_out = policy_.value().strikes().report();
  const std::string why = "The restart failed: " + end.failure->message;
  const bool given_up = fault_ && fault_->permanent;
  fault_.reset();
  clock_ = {};
  if (const auto pause = given_up ? std::nullopt : policy_.value().after_failed_launch(end, steady_seconds())) {
    const std::string when = *pause > 0 ? fmt::format(" in {:g} s", *pause) : "";
    services_.sink(JobRestarting{0, fmt::format("Restarting again{}{}. {}", when, describe_left_out(), why)});
    phase_ = Phase::Pausing;
    retry_seconds_ = steady_seconds() + *pause;
  } else if (restart_cause_->verdict) {
    phase_ = Phase::Stranded;
    fault_ = restart_cause_;
    fault_->verdict->message += " " + why;
    fault_->verdict->advice.clear();
    for (const LeftOutDevice& device : left_out) {
      fault_->verdict->evidence.push_back(fmt::format("It did without {}{}{}. {}", device.device,
                                                      device.device.empty() ? "" : " of ", device.host, device.reason));
    }
    give_up();
  } else {
    end.failure = Failure{ErrorKind::Fault, why};
    finish(std::move(end));
  }
}

void SupervisedJob::stop() {
  incidents_.close("The job was stopped.");
  if (holds_requests_) requests_.end_all(failure());
  if (!is_launched()) return finish({});
  phase_ = Phase::Stopping;
  services_.inner.send(StopJob{});
}

void SupervisedJob::finish(JobEnded end) {
  rehearsal_.reset();
  incidents_.close("The job ended.");
  requests_.end_all(fault_ ? failure() : end.failure);
  phase_ = Phase::Ended;
  services_.sink(std::move(end));
}

void SupervisedJob::hold_requests() {
  holds_requests_ = true;
  requests_.orphan();
}

std::string SupervisedJob::describe_left_out() const {
  const std::vector<AvoidedDevice> devices = policy_.value().strikes().left_out();
  return devices.empty() ? "" : fmt::format(", without {} if the rest can hold the model", list_devices(devices));
}

std::optional<Failure> SupervisedJob::failure() const {
  if (!fault_) return std::nullopt;
  return Failure{ErrorKind::Fault, fault_->verdict.value().message};
}

}  // namespace lockstep
