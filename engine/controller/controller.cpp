#include "engine/controller/controller.h"

#include <algorithm>
#include <thread>

#include "engine/agent/node_command.h"
#include "engine/base/queue.h"
#include "engine/cluster/login_memory.h"
#include "engine/controller/running_job.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kTickInterval = 100ms;

/// A longer gap between ticks means that this process was held up, which must not count as the hosts' silence.
constexpr auto kLongestTick = 500ms;

/// One thread takes commands and the hosts' news from one queue, so a job's state needs no lock.
class LocalController final : public Controller {
 public:
  LocalController(std::filesystem::path node_program, EventSink sink)
      : node_program_(std::move(node_program)), sink_(std::move(sink)) {}

  ~LocalController() override {
    inbox_.push(Quit{});
    thread_.join();
  }

  void send(Command command) override { inbox_.push(std::move(command)); }

 private:
  struct Quit {};
  struct FromHost {
    size_t host;
    HostNews news;
  };

  void run() {
    while (job_ || !quitting_) {
      const auto until_tick = std::chrono::ceil<std::chrono::milliseconds>(last_tick_ + kTickInterval - Clock::now());
      if (auto input = inbox_.pop(job_ ? until_tick : 1h)) std::visit([this](auto& item) { handle(item); }, *input);
      if (job_) advance_job();
    }
  }

  void advance_job() {
    const auto elapsed = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - last_tick_);
    if (elapsed >= kTickInterval) {
      last_tick_ = Clock::now();
      job_->tick(std::min(elapsed, kLongestTick));
    }
    // Each link's last news has been read by then, so none is left over for the next job.
    if (std::optional<JobEnded> ended = job_->outcome()) {
      job_.reset();
      sink_(std::move(*ended));
    }
  }

  void handle(Quit /*unused*/) {
    quitting_ = true;
    handle(StopJob{});
  }

  void handle(const FromHost& input) {
    if (job_) job_->handle(input.host, input.news);
  }

  void handle(Command& command) {
    std::visit([this](auto& item) { handle(std::move(item)); }, command);
    if (job_) job_->dispatch();
  }

  void handle(LaunchJob order) {
    try {
      if (job_) throw bad_input("A job is running already. Stop it first.");
      job_ = std::make_unique<RunningJob>(
          std::move(order), node_program_, memory_, sink_,
          [this](size_t host, HostNews news) { inbox_.push(FromHost{host, std::move(news)}); });
    } catch (const std::exception& error) {
      sink_(JobEnded{.failure = to_failure(error)});
    }
  }

  void handle(const AnswerHostKey& answer) {
    if (job_) job_->answer(answer);
  }

  void handle(const AnswerSecret& answer) {
    if (job_) job_->answer(answer);
  }

  void handle(const ListFolder& request) {
    if (job_) {
      job_->list_folder(request);
    } else {
      sink_(FolderListed{
          .host = request.host, .path = request.path, .failure = Failure{.message = "No job is running."}});
    }
  }

  // That is for the supervisor.
  void handle(const RestartJob& /*unused*/) {}

  void handle(StopJob /*unused*/) {
    if (job_) job_->stop();
  }

  void handle(Request request) {
    if (job_) {
      job_->requests().submit(std::move(request));
    } else {
      sink_(RequestFailed{request.id, {ErrorKind::Environment, "No job is running."}});
    }
  }

  void handle(RequestGroup group) {
    for (Request& request : group.requests) handle(std::move(request));
  }

  void handle(CancelRequest command) {
    if (job_) job_->requests().cancel(command);
  }

  void handle(MeasureDevice /*unused*/) {
    if (job_) job_->requests().measure();
  }

  std::filesystem::path node_program_;
  EventSink sink_;
  std::shared_ptr<LoginMemory> memory_ = std::make_shared<LoginMemory>();
  Queue<std::variant<Command, FromHost, Quit>> inbox_;
  std::unique_ptr<RunningJob> job_;
  Clock::time_point last_tick_ = Clock::now();
  bool quitting_ = false;
  std::thread thread_{[this] { run(); }};
};

}  // namespace

std::unique_ptr<Controller> start_controller(std::filesystem::path node_program, EventSink sink) {
  return std::make_unique<LocalController>(std::move(node_program), std::move(sink));
}

std::filesystem::path default_node_program() { return node_program(); }

}  // namespace lockstep
