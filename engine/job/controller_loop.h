#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <thread>
#include <utility>
#include <variant>

#include "engine/base/queue.h"
#include "engine/job/controller.h"

namespace lockstep {

inline Error no_job_running() { return environment_error("No job is running."); }
inline Error job_running_already() { return bad_input("A job is running already. Stop it first."); }

/// The thread behind a Controller. It takes commands and its owner's `Notification` from one queue, so a job's state
/// needs no lock. It refuses a second job, and requests while there is none.
template <typename Notification>
class ControllerLoop {
 public:
  /// Called on that thread.
  struct Handlers {
    std::function<bool()> has_job;
    std::function<void(LaunchJob)> launch;        ///< What it throws becomes a JobEnded.
    std::function<void(Command)> handle_command;  ///< Any other command that is not refused.
    std::function<void(Notification)> handle_event;
    std::function<void(std::chrono::milliseconds elapsed)> tick;  ///< Ten times a second, while there is a job.
    std::function<void()> drop_job_if_ended;                      ///< After each of the above, while there is one.
  };

  /// For the end of the owner's constructor.
  void start(EventSink sink, Handlers handlers) {
    sink_ = std::move(sink);
    handlers_ = std::move(handlers);
    thread_ = std::thread([this] { run(); });
  }

  /// For the owner's destructor: stops the job, and waits for that.
  void finish() {
    inbox_.push(Quit{});
    thread_.join();
  }

  void send(Command command) { inbox_.push(Input(std::in_place_type<Command>, std::move(command))); }
  void post(Notification event) { inbox_.push(Input(std::in_place_type<Notification>, std::move(event))); }

 private:
  struct Quit {};
  using Input = std::variant<Command, Notification, Quit>;
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kTickInterval{100};

  void run() {
    Clock::time_point last_tick = Clock::now();
    while (handlers_.has_job() || !quitting_) {
      const auto until_tick = std::chrono::ceil<std::chrono::milliseconds>(last_tick + kTickInterval - Clock::now());
      if (auto input = inbox_.pop(handlers_.has_job() ? until_tick : std::chrono::hours(1))) {
        std::visit([this](auto& item) { this->take(std::move(item)); }, *input);
      }
      if (!handlers_.has_job()) continue;
      const auto elapsed = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - last_tick);
      if (elapsed >= kTickInterval) {
        last_tick = Clock::now();
        handlers_.tick(elapsed);
      }
      handlers_.drop_job_if_ended();
    }
  }

  void take(Quit /*unused*/) {
    quitting_ = true;
    if (handlers_.has_job()) handlers_.handle_command(StopJob{});
  }

  void take(Notification event) { handlers_.handle_event(std::move(event)); }

  void take(Command command) {
    if (auto* order = std::get_if<LaunchJob>(&command)) return launch(std::move(*order));
    if (!handlers_.has_job()) {
      if (const auto* request = std::get_if<Request>(&command)) return refuse(*request);
      if (const auto* group = std::get_if<RequestGroup>(&command)) {
        for (const Request& request : group->requests) refuse(request);
        return;
      }
    }
    handlers_.handle_command(std::move(command));
  }

  void launch(LaunchJob order) {
    try {
      if (handlers_.has_job()) throw job_running_already();
      handlers_.launch(std::move(order));
    } catch (const std::exception& error) {
      sink_(JobEnded{.failure = to_failure(error)});
    }
  }

  void refuse(const Request& request) const { sink_(RequestFailed{request.id, to_failure(no_job_running())}); }

  EventSink sink_;
  Handlers handlers_;
  Queue<Input> inbox_;
  bool quitting_ = false;
  std::thread thread_;
};

}  // namespace lockstep
