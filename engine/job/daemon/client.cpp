#include "engine/job/daemon/client.h"

#include <map>
#include <thread>

#include "engine/base/overloaded.h"
#include "engine/base/queue.h"
#include "engine/job/daemon/carried_job.h"
#include "engine/job/daemon/gateway.h"
#include "engine/job/daemon/gateway_link.h"
#include "engine/job/daemon/job_entry.h"

namespace lockstep {
namespace {

/// Silence is counted in waits of kSummaryInterval, so time for which this process was suspended is not.
constexpr int kSilentIntervals = 30;

/// One thread takes the caller's messages and the link's events from one queue, so the state needs no lock.
class RemoteController final : public JobClient {
 public:
  RemoteController(std::filesystem::path node_program, JobHandlers handlers, ControllerPlace own_place)
      : node_program_(std::move(node_program)), handlers_(std::move(handlers)), own_place_(std::move(own_place)) {}

  ~RemoteController() override {
    inbox_.push(Quit{});
    thread_.join();
  }

  void send(Command command) override { inbox_.push(ToController(std::move(command))); }
  void detach() override { inbox_.push(ToController(DetachJob{})); }
  void serve(std::optional<ApiOptions> options) override { inbox_.push(ToController(ServeApi{std::move(options)})); }
  void run_batch(BatchOptions options) override { inbox_.push(ToController(RunBatch{std::move(options)})); }
  void stop_batch() override { inbox_.push(ToController(StopBatch{})); }
  void attach(ControllerPlace place, std::string id) { inbox_.push(Attach{std::move(place), std::move(id)}); }

 private:
  struct Quit {};
  struct Attach {
    ControllerPlace place;
    std::string id;
  };
  struct FromLink {
    int link_number;
    GatewayEvent event;
  };

  void run() {
    while (!quitting_ || (active_ && owns_)) {
      auto input = inbox_.pop(kSummaryInterval);
      try {
        if (input) {
          std::visit([this](auto& item) { handle(std::move(item)); }, *input);
        } else if (active_ && opened_ && ++silent_intervals_ >= kSilentIntervals) {
          throw environment_error("The controller on {} has not answered for {} s.", place_name_,
                                  (kSilentIntervals * kSummaryInterval).count());
        }
      } catch (const std::exception& error) {
        end(to_failure(error));
      }
    }
    link_.reset();
  }

  void open(const ControllerPlace& place, const char* action, const std::string& id) {
    place_name_ = place.name();
    link_.emplace(node_program_, place, action, id, [this, number = link_number_](GatewayEvent event) {
      inbox_.push(FromLink{number, std::move(event)});
    });
  }

  void hang_up() {
    link_.reset();
    ++link_number_;
    opened_ = false;
    silent_intervals_ = 0;
  }

  /// Gives the link up, and ends what the caller still waits for.
  void end(std::optional<Failure> failure) {
    hang_up();
    fail_awaited(failure.value_or(to_failure(job_stopped())));
    if (std::exchange(active_, false)) handlers_.event(JobEnded{.failure = std::move(failure)});
    finish_attaching(false);
  }

  void fail_awaited(const Failure& failure) {
    for (const auto& [request, unfinished] : std::exchange(awaited_, {}))
      handlers_.event(RequestFailed{request, failure});
  }

  void finish_attaching(bool succeeded) {
    if (std::exchange(attaching_, false) && handlers_.attached) handlers_.attached(succeeded);
  }

  void handle(Quit /*unused*/) {
    quitting_ = true;
    if (active_ && owns_) handle_command(StopJob{});
  }

  void handle(const Attach& order) {
    active_ = attaching_ = true;
    check_job_id(order.id);
    open(order.place, kAttachAction, order.id);
    link_->post(FollowJob{});
  }

  void handle(ToController message) {
    if (auto* command = std::get_if<Command>(&message)) {
      return std::visit([this](auto& item) { handle_command(std::move(item)); }, *command);
    }
    if (!active_) return;
    link_->post(message);
    if (std::holds_alternative<DetachJob>(message)) owns_ = false;
  }

  void handle_command(LaunchJob order) {
    if (active_) {
      return handlers_.event(JobEnded{to_failure(job_running_already())});
    }
    if (!owns_) end(std::nullopt);
    active_ = owns_ = true;
    // Clients in other folders will see these.
    for (auto* path : {&order.options.hostfile, &order.options.ssh_config}) {
      if (*path && !(*path)->empty()) *path = std::filesystem::absolute(**path);
    }
    std::optional<CarriedSsh> carried;
    if (own_place_.host) carried = carry_to_host(*own_place_.host, order.options);
    if (!link_) open(own_place_, kCreateAction, "");
    if (carried) link_->post(*carried);
    link_->post(Command(std::move(order)));
  }

  void handle_command(StopJob order) {
    if (opened_ || (link_ && !owns_)) return link_->send(order);
    end(std::nullopt);  // Nothing has started yet.
  }

  void handle_command(Request request) { handle_command(RequestGroup{{std::move(request)}}); }

  void handle_command(RequestGroup given) {
    RequestGroup admitted;
    for (Request& request : given.requests) {
      try {
        if (!active_) throw no_job_running();
        const int64_t sequences = request.begun.empty() ? request.options.sequences : std::ssize(request.begun);
        if (!awaited_.emplace(request.id, sequences).second) throw request_open_already(request.id);
        admitted.requests.push_back(std::move(request));
      } catch (const Error& error) {
        handlers_.event(RequestFailed{request.id, to_failure(error)});
      }
    }
    if (!admitted.requests.empty()) post(admitted);
  }

  /// A group that is too long for one message goes as single requests.
  void post(const RequestGroup& group) {
    try {
      link_->post(Command(group));
    } catch (const Error& error) {
      if (group.requests.size() == 1) {
        return deliver(RequestFailed{group.requests.front().id, to_failure(prompt_too_long(error.what()))});
      }
      for (const Request& request : group.requests) post(RequestGroup{{request}});
    }
  }

  template <typename Other>
  void handle_command(Other command) {
    if (link_) link_->send(std::move(command));
  }

  void handle(FromLink input) {
    if (input.link_number != link_number_) return;
    silent_intervals_ = 0;
    const auto described = [&](const JobSummary& summary) {
      if (handlers_.summary) handlers_.summary(summary);
    };
    std::visit(Overloaded{described, [&](Event event) { deliver(std::move(event)); },
                          [&](CaughtUp /*unused*/) { finish_attaching(true); },
                          [&](GatewayOpened /*unused*/) { opened_ = true; },
                          [&](const GatewayClosed& closed) { end(explain(closed)); }, [](const JobList& /*unused*/) {}},
               std::move(input.event));
  }

  Failure explain(const GatewayClosed& closed) const {
    if (!closed.hung_up) return closed.cause;
    return {ErrorKind::Environment,
            fmt::format("The job's controller on {} is gone, or out of reach; `lockstep jobs` tells which. {}",
                        place_name_, closed.cause.message)};
  }

  void deliver(Event event) {
    if (const RequestId* request = request_of(event)) {
      const auto found = awaited_.find(*request);
      if (found == awaited_.end()) return;
      if (std::holds_alternative<SequenceFinished>(event)) --found->second;
      if (found->second <= 0 || std::holds_alternative<RequestFailed>(event)) awaited_.erase(found);
    }
    if (std::holds_alternative<JobEnded>(event)) {
      active_ = false;
      fail_awaited(to_failure(no_job_running()));  // These crossed the job's end on their way.
    }
    handlers_.event(std::move(event));
  }

  const std::filesystem::path node_program_;
  const JobHandlers handlers_;
  const ControllerPlace own_place_;
  Queue<std::variant<ToController, FromLink, Attach, Quit>> inbox_;

  std::optional<GatewayLink> link_;
  int link_number_ = 0;  ///< Tells the present link's events from those of earlier ones.
  std::string place_name_;
  bool opened_ = false;
  int silent_intervals_ = 0;

  bool active_ = false;  ///< A JobEnded is still to come. There is a link for as long.
  bool owns_ = false;
  bool attaching_ = false;
  bool quitting_ = false;
  std::map<RequestId, int64_t> awaited_;  ///< With their unfinished sequences, so that they end if the link does.
  std::thread thread_{[this] { run(); }};
};

}  // namespace

std::unique_ptr<JobClient> open_job_client(std::filesystem::path node_program, JobHandlers handlers,
                                           ControllerPlace place) {
  return std::make_unique<RemoteController>(std::move(node_program), std::move(handlers), std::move(place));
}

std::unique_ptr<JobClient> attach_to_job(std::filesystem::path node_program, JobHandlers handlers,
                                         ControllerPlace place, std::string id) {
  auto client = std::make_unique<RemoteController>(std::move(node_program), std::move(handlers), ControllerPlace{});
  client->attach(std::move(place), std::move(id));
  return client;
}

}  // namespace lockstep
