#include "engine/job/recovery/supervisor.h"

#include <utility>

#include "engine/cluster/ssh/login_memory.h"
#include "engine/job/controller_loop.h"
#include "engine/job/recovery/supervised_job.h"

namespace lockstep {
namespace {

class Supervisor final : public Controller {
 public:
  Supervisor(ControllerFactory make_controller, EventSink sink, SaveIncident save)
      : inner_(make_controller([this](Event event) { loop_.post(std::move(event)); })),
        services_{*inner_, std::move(make_controller), std::move(save), std::move(sink),
                  [this](SupervisedJob::Input input) { loop_.post(std::move(input)); }} {
    loop_.start(services_.sink, {.has_job = [this] { return job_ != nullptr; },
                                 .launch = [this](LaunchJob order) { launch(std::move(order)); },
                                 .handle_command = [this](Command command) { handle_command(std::move(command)); },
                                 .handle_event = [this](SupervisedJob::Input input) { handle_event(std::move(input)); },
                                 .tick = [this](auto /*elapsed*/) { job_->tick(); },
                                 .drop_job_if_ended = [this] { drop_job_if_ended(); }});
  }

  ~Supervisor() override { loop_.finish(); }

  void send(Command command) override { loop_.send(std::move(command)); }

 private:
  void launch(LaunchJob order) { job_ = std::make_unique<SupervisedJob>(std::move(order), services_); }

  void handle_command(Command command) {
    job_ ? job_->handle_command(std::move(command)) : inner_->send(std::move(command));
  }

  void handle_event(SupervisedJob::Input input) {
    if (job_) return job_->handle_event(std::move(input));
    // A request that crossed its job's end has ended with the job.
    auto* event = std::get_if<Event>(&input);
    if (event != nullptr && !std::holds_alternative<RequestFailed>(*event)) services_.sink(std::move(*event));
  }

  void drop_job_if_ended() {
    if (job_->ended()) job_.reset();
  }

  ControllerLoop<SupervisedJob::Input> loop_;
  std::unique_ptr<Controller> inner_;
  SupervisedJob::Services services_;
  std::unique_ptr<SupervisedJob> job_;
};

}  // namespace

std::unique_ptr<Controller> supervise(ControllerFactory make_controller, EventSink sink, SaveIncident save) {
  return std::make_unique<Supervisor>(std::move(make_controller), std::move(sink), std::move(save));
}

std::unique_ptr<Controller> start_supervised_controller(std::filesystem::path node_program, EventSink sink) {
  return supervise([program = std::move(node_program), logins = std::make_shared<LoginMemory>()](
                       EventSink inner) { return start_controller(program, std::move(inner), logins); },
                   std::move(sink));
}

}  // namespace lockstep
