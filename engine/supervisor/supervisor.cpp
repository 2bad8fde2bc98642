#include "engine/supervisor/supervisor.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/controller/controller_loop.h"
#include "engine/supervisor/incident_keeper.h"
#include "engine/supervisor/open_requests.h"
#include "engine/supervisor/restart_choice.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A job that has been ready for so long has its restarts again.
constexpr auto kProbation = 5min;

/// Before another attempt, when a launch has failed outright.
constexpr auto kRetryPause = 2s;

/// One job through all its launches. One thread calls it.
class SupervisedJob {
 public:
  SupervisedJob(const LaunchJob& order, Controller& inner, const EventSink& sink)
      : inner_(inner),
        sink_(sink),
        options_(order.options),
        runs_(order.goal == LaunchGoal::Run),
        incidents_(options_),
        requests_(sink) {
    inner_.send(order);
  }

  bool ended() const { return phase_ == Phase::Ended; }

  void obey(Command command) {
    std::visit(
        Overloaded{[&](Request& request) { submit({{std::move(request)}}); },
                   [&](RequestGroup& group) { submit(std::move(group)); }, [&](CancelRequest& order) { cancel(order); },
                   [&](StopJob& /*order*/) { stop(); }, [&](RestartJob& order) { restart_as_told(order); },
                   [&](auto& other) { inner_.send(std::move(other)); }},
        command);
  }

  void hear(Event event) {
    incidents_.note(event);
    // What a job still says of requests that it has lost will be said again by the next.
    const auto of_request = [&](auto& report) {
      if (holds_requests_) return;
      requests_.accept(std::move(report));
    };
    std::visit(
        Overloaded{[&](TokenGenerated& token) { of_request(token); },
                   [&](SequenceFinished& result) { of_request(result); },
                   [&](RequestFailed& failed) { of_request(failed); },
                   [&](PrefillProgress& progress) {
                     if (!holds_requests_) sink_(progress);
                   },
                   [&](JobPlanned& planned) { adopt(planned); }, [&](JobReady& ready) { resume(ready); },
                   [&](VerdictChanged& change) { judge(std::move(change)); },
                   [&](JobEnded& end) { go_on_after(std::move(end)); }, [&](auto& other) { sink_(std::move(other)); }},
        event);
  }

  /// Call it several times a second.
  void tick() {
    if (phase_ == Phase::Pausing && Clock::now() >= retry_time_) launch();
    if (phase_ != Phase::Running || !fault_ || fault_->permanent || !options_.faults.recover) return;
    const std::chrono::duration<double> lasted = Clock::now() - fault_named_;
    if (lasted.count() >= grace_seconds(options_, fault_->verdict.value().kind)) recover();
  }

 private:
  enum class Phase : uint8_t {
    Running,   ///< Or launching.
    Ending,    ///< Its processes, for a restart.
    Pausing,   ///< Between two attempts.
    Stranded,  ///< A restart has failed. No process is left, and the user has the word.
    Stopping,
    Ended,
  };

  void submit(RequestGroup group) {
    RequestGroup accepted;
    for (Request& request : group.requests) {
      if (requests_.add(request)) accepted.requests.push_back(std::move(request));
    }
    if (!holds_requests_) {
      inner_.send(std::move(accepted));
    } else if (phase_ == Phase::Stopping) {
      requests_.end_all(failure().value_or(Failure{.message = "The job has been stopped."}));
    }
  }

  void cancel(CancelRequest order) {
    if (holds_requests_) return requests_.cancel(order.request);
    requests_.note_cancel(order.request);
    inner_.send(order);
  }

  void stop() {
    incidents_.close("The job was stopped.");
    if (holds_requests_) requests_.end_all(failure());
    if (!is_launched()) return finish({});
    phase_ = Phase::Stopping;
    inner_.send(StopJob{});
  }

  void adopt(const JobPlanned& planned) {
    if (planned.plan.misfit && holds_requests_) return;  // The launch fails, and says why.
    plan_ = planned.plan;
    sink_(planned);
  }

  void resume(const JobReady& ready) {
    if (phase_ == Phase::Ending) return;
    ready_since_ = Clock::now();
    sink_(ready);
    if (phase_ != Phase::Running || !restart_cause_ || (fault_ && fault_->permanent)) return;
    restart_cause_.reset();
    holds_requests_ = false;
    inner_.send(requests_.resumed());
  }

  void judge(VerdictChanged change) {
    if (phase_ == Phase::Ending) return;
    const bool given_up = fault_ && fault_->permanent;
    if (given_up && !change.permanent) return;
    incidents_.record(change, requests_);
    const std::optional<VerdictKind> kind = change.verdict ? std::optional(change.verdict->kind) : std::nullopt;
    if (kind == VerdictKind::NonFinite || phase_ == Phase::Stopping) return sink_(std::move(change));
    if (!kind || kind == VerdictKind::Slow) {
      fault_.reset();
      return sink_(std::move(change));
    }
    if (!fault_) fault_named_ = Clock::now();
    fault_ = change;
    suspects_ = plan_ ? find_suspects(*plan_, change.verdict.value()) : Suspects{};
    if (change.permanent) hold_requests();
    if (change.permanent && options_.faults.recover && !given_up) return recover();
    sink_(std::move(change));
  }

  void recover() {
    if (ready_since_ && Clock::now() - *ready_since_ > kProbation) attempts_ = 0;
    if (attempts_ >= options_.faults.restart_limit) {
      return give_up(fmt::format("The job has been restarted {} already, which is the limit (--restart-limit).",
                                 attempts_ == 1 ? "once" : fmt::format("{} times", attempts_)));
    }
    if (std::exchange(fault_->permanent, false)) sink_(*fault_);
    restart({.without_suspects = true});
  }

  void give_up(std::string why) {
    hold_requests();
    fault_->permanent = true;
    fault_->verdict.value().evidence.push_back(std::move(why));
    sink_(*fault_);
  }

  void restart_as_told(const RestartJob& order) {
    if (!runs_ || !plan_ || (phase_ != Phase::Running && phase_ != Phase::Stranded)) return;
    attempts_ = 0;
    restart(order);
  }

  void restart(const RestartJob& order) {
    const Suspects suspects = order.without_suspects && fault_ ? std::exchange(suspects_, {}) : Suspects{};
    std::string reason =
        fault_ ? fmt::format("Restarting after the verdict '{}'", to_string(fault_->verdict->kind)) : "Restarting";
    if (!suspects.devices.empty())
      reason += fmt::format(", without {} if the rest can hold the model", suspects.description);
    options_.avoided.insert(options_.avoided.end(), suspects.devices.begin(), suspects.devices.end());
    options_.drill = order.drill;
    // A smaller context would change where open requests end.
    options_.plan.context = plan_->context;

    incidents_.close("The job was restarted.");
    hold_requests();
    ready_since_.reset();
    if (fault_ || !restart_cause_) restart_cause_ = fault_.value_or(VerdictChanged{});
    fault_.reset();
    sink_(JobRestarting{++attempts_, reason + "."});
    if (!is_launched()) return launch();
    phase_ = Phase::Ending;
    inner_.send(StopJob{});
  }

  void launch() {
    phase_ = Phase::Running;
    inner_.send(LaunchJob{options_});
  }

  void go_on_after(JobEnded end) {
    if (phase_ == Phase::Ending) return launch();
    if (phase_ == Phase::Stopping || !restart_cause_ || !end.failure) return finish(std::move(end));

    const std::string why = "The restart failed: " + end.failure->message;
    fault_.reset();
    if (end.failure->kind == ErrorKind::BadInput && !options_.avoided.empty()) {
      // The user's split, or the model, needs the devices that were left out.
      options_.avoided.clear();
      sink_(JobRestarting{attempts_, why + " Trying all devices."});
      launch();
    } else if (options_.faults.recover && attempts_ < options_.faults.restart_limit) {
      sink_(JobRestarting{++attempts_, why + " Trying again."});
      phase_ = Phase::Pausing;
      retry_time_ = Clock::now() + kRetryPause;
    } else if (restart_cause_->verdict) {
      phase_ = Phase::Stranded;
      fault_ = restart_cause_;
      give_up(why);
    } else {
      finish(std::move(end));
    }
  }

  void finish(JobEnded end) {
    incidents_.close("The job ended.");
    requests_.end_all(fault_ ? failure() : end.failure);
    phase_ = Phase::Ended;
    sink_(std::move(end));
  }

  void hold_requests() {
    holds_requests_ = true;
    requests_.orphan();
  }

  bool is_launched() const { return phase_ != Phase::Pausing && phase_ != Phase::Stranded; }

  std::optional<Failure> failure() const {
    if (!fault_) return std::nullopt;
    return Failure{ErrorKind::Fault, fault_->verdict.value().message};
  }

  Controller& inner_;
  const EventSink& sink_;
  JobOptions options_;  ///< For the next launch.
  bool runs_;           ///< Its goal is not only a plan or a check.
  IncidentKeeper incidents_;
  OpenRequests requests_;
  Phase phase_ = Phase::Running;
  bool holds_requests_ = false;  ///< The inner job has none of them.
  std::optional<JobPlan> plan_;
  std::optional<VerdictChanged> fault_;  ///< That stands.
  Clock::time_point fault_named_;
  Suspects suspects_;  ///< Of the latest fault, until they are left out. A failed restart may have another plan.
  std::optional<VerdictChanged> restart_cause_;  ///< Until the new ranks are ready. It has no verdict for a sound job.
  int attempts_ = 0;
  std::optional<Clock::time_point> ready_since_;
  Clock::time_point retry_time_;
};

class Supervisor final : public Controller {
 public:
  Supervisor(const ControllerFactory& make_controller, EventSink sink)
      : sink_(std::move(sink)), inner_(make_controller([this](Event event) { loop_.post(std::move(event)); })) {
    loop_.start(sink_, {.has_job = [this] { return job_ != nullptr; },
                        .launch = [this](const LaunchJob& order) { launch(order); },
                        .obey = [this](Command command) { obey(std::move(command)); },
                        .hear = [this](Event event) { hear(std::move(event)); },
                        .tick = [this](auto /*elapsed*/) { job_->tick(); },
                        .drop_job_if_ended = [this] { drop_job_if_ended(); }});
  }

  ~Supervisor() override { loop_.finish(); }

  void send(Command command) override { loop_.send(std::move(command)); }

 private:
  void launch(const LaunchJob& order) { job_ = std::make_unique<SupervisedJob>(order, *inner_, sink_); }

  void obey(Command command) { job_ ? job_->obey(std::move(command)) : inner_->send(std::move(command)); }

  void hear(Event event) {
    if (job_) return job_->hear(std::move(event));
    // A request that crossed its job's end has ended with the job.
    if (!std::holds_alternative<RequestFailed>(event)) sink_(std::move(event));
  }

  void drop_job_if_ended() {
    if (job_->ended()) job_.reset();
  }

  EventSink sink_;
  ControllerLoop<Event> loop_;
  std::unique_ptr<Controller> inner_;
  std::unique_ptr<SupervisedJob> job_;
};

}  // namespace

double grace_seconds(const JobOptions& options, VerdictKind kind) {
  const double grace = options.faults.stall_grace_seconds;
  return kind == VerdictKind::Unreachable && grace > 0 ? std::max(grace, options.reconnect_seconds) : grace;
}

std::unique_ptr<Controller> supervise(const ControllerFactory& make_controller, EventSink sink) {
  return std::make_unique<Supervisor>(make_controller, std::move(sink));
}

std::unique_ptr<Controller> start_supervised_controller(std::filesystem::path node_program, EventSink sink) {
  return supervise([&](EventSink inner) { return start_controller(std::move(node_program), std::move(inner)); },
                   std::move(sink));
}

}  // namespace lockstep
