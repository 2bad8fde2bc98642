#include "engine/job/controller.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <optional>
#include <thread>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/job/attempt/cluster_attempt.h"
#include "engine/job/job.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kTickInterval{100};

/// The thread and the queue on which jobs run, one after the other.
class LocalController final : public Controller {
 public:
  explicit LocalController(JobServices services) : services_(std::move(services)) {}

  ~LocalController() override {
    send(StopJob{});
    tasks_.push([this] { quitting_ = true; });
    thread_.join();
  }

  void send(Command command) override {
    tasks_.push([this, command = std::move(command)]() mutable {
      job_ ? job_->handle(std::move(command)) : handle_without_job(std::move(command));
    });
  }

 private:
  using Clock = std::chrono::steady_clock;

  void run() {
    while (job_ || !quitting_) {
      const auto until_tick = std::chrono::ceil<std::chrono::milliseconds>(last_tick_ + kTickInterval - Clock::now());
      if (const auto task = tasks_.pop(job_ ? until_tick : std::chrono::hours(1))) (*task)();
      if (!job_) continue;
      job_->settle();
      const auto elapsed = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - last_tick_);
      if (elapsed >= kTickInterval && !job_->ended()) {
        last_tick_ = Clock::now();
        job_->tick(elapsed);
      }
      if (job_->ended()) job_.reset();
    }
  }

  void handle_without_job(Command command) {
    const Failure no_job = to_failure(no_job_running());
    const auto refuse = [&](const Request& request) { services_.sink(RequestFailed{request.id, no_job}); };
    const auto refuse_listing = [&](const ListFolder& request) {
      services_.sink(FolderListed{.host = request.host, .path = request.path, .failure = no_job});
    };
    if (auto* order = std::get_if<LaunchJob>(&command)) return launch(std::move(*order));
    std::visit(Overloaded{refuse, [&](const RequestGroup& group) { std::ranges::for_each(group.requests, refuse); },
                          refuse_listing, [](const auto& /*others*/) {}},
               command);
  }

  void launch(LaunchJob order) {
    try {
      job_.emplace(std::move(order), services_, tasks_);
      last_tick_ = Clock::now();
    } catch (const std::exception& error) {
      services_.sink(JobEnded{.failure = to_failure(error)});
    }
  }

  const JobServices services_;
  TaskQueue tasks_;
  std::optional<Job> job_;
  Clock::time_point last_tick_;
  bool quitting_ = false;
  std::thread thread_{[this] { run(); }};
};

}  // namespace

std::unique_ptr<Controller> start_controller(JobServices services) {
  return std::make_unique<LocalController>(std::move(services));
}

std::unique_ptr<Controller> start_controller(const std::filesystem::path& node_program, EventSink sink) {
  keep_bundle_marked(node_program);
  // The attempts share their logins, so that a restart asks for no secret again.
  const auto start_attempt = [node_program, logins = std::make_shared<LoginMemory>()](LaunchJob order, TaskQueue& tasks,
                                                                                      AttemptSink events) {
    return std::make_unique<ClusterAttempt>(std::move(order), node_program, logins, tasks, std::move(events));
  };
  return start_controller({start_attempt, std::move(sink)});
}

std::filesystem::path default_node_program() { return node_program(); }

}  // namespace lockstep
