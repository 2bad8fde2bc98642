#include "engine/job/controller.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/job/controller_loop.h"
#include "engine/job/running_job.h"

namespace lockstep {
namespace {

/// A longer gap between ticks means that this process was held up, which must not count as the hosts' silence.
constexpr std::chrono::milliseconds kLongestTick{500};

class LocalController final : public Controller {
 public:
  LocalController(std::filesystem::path node_program, EventSink sink, std::shared_ptr<LoginMemory> memory)
      : node_program_(std::move(node_program)), sink_(std::move(sink)), memory_(std::move(memory)) {
    keep_bundle_marked(node_program_);
    loop_.start(sink_, {.has_job = [this] { return job_ != nullptr; },
                        .launch = [this](LaunchJob order) { launch(std::move(order)); },
                        .handle_command = [this](Command command) { handle_command(std::move(command)); },
                        .handle_event = [this](const FromHost& input) { handle_event(input); },
                        .tick = [this](auto elapsed) { job_->tick(std::min(elapsed, kLongestTick)); },
                        .drop_job_if_ended = [this] { drop_job_if_ended(); }});
  }

  ~LocalController() override { loop_.finish(); }

  void send(Command command) override { loop_.send(std::move(command)); }

 private:
  struct FromHost {
    size_t host;
    HostEvent event;
  };

  void launch(LaunchJob order) {
    job_ = std::make_unique<RunningJob>(std::move(order), node_program_, memory_, sink_,
                                        [this](size_t host, HostEvent event) { loop_.post({host, std::move(event)}); });
  }

  void handle_event(const FromHost& input) {
    if (job_) job_->handle(input.host, input.event);
  }

  void handle_command(Command command) {
    if (!job_) {
      if (const auto* request = std::get_if<ListFolder>(&command)) {
        sink_(FolderListed{.host = request->host, .path = request->path, .failure = to_failure(no_job_running())});
      }
      return;
    }
    const auto submit = [&](Request& request) { job_->requests().submit(std::move(request)); };
    std::visit(
        Overloaded{submit, [&](RequestGroup& group) { std::ranges::for_each(group.requests, submit); },
                   [&](CancelRequest& order) { job_->requests().cancel(order); },
                   [&](MeasureDevice& /*order*/) { job_->requests().measure(); },
                   [&](AnswerHostKey& answer) { job_->answer(answer); },
                   [&](AnswerSecret& answer) { job_->answer(answer); },
                   [&](ListFolder& request) { job_->list_folder(request); }, [&](StopJob& /*order*/) { job_->stop(); },
                   [](LaunchJob& /*for_the_loop*/) {}, [](RestartJob& /*for_a_supervisor*/) {}},
        command);
    job_->dispatch();
  }

  // Each link's last event has been read by then, so none is left over for the next job.
  void drop_job_if_ended() {
    if (std::optional<JobEnded> ended = job_->outcome()) {
      job_.reset();
      sink_(std::move(*ended));
    }
  }

  std::filesystem::path node_program_;
  EventSink sink_;
  std::shared_ptr<LoginMemory> memory_;
  ControllerLoop<FromHost> loop_;
  std::unique_ptr<RunningJob> job_;
};

}  // namespace

std::unique_ptr<Controller> start_controller(std::filesystem::path node_program, EventSink sink,
                                             std::shared_ptr<LoginMemory> logins) {
  if (!logins) logins = std::make_shared<LoginMemory>();
  return std::make_unique<LocalController>(std::move(node_program), std::move(sink), std::move(logins));
}

std::filesystem::path default_node_program() { return node_program(); }

}  // namespace lockstep
