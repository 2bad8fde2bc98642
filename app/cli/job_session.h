#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "app/cli/terminal/interrupts.h"
#include "app/options/command_line.h"
#include "engine/base/queue.h"
#include "engine/job/controller.h"

namespace lockstep::cli {

/// The options of every command that plans or starts a job.
struct SessionOptions {
  JobOptions job;
  bool json = false;
  bool verbose = false;

  void declare(const OptionGroup& options);
};

/// The job or a request failed. The verdict is on standard error already.
struct JobFault : std::exception {
  JobFault(Verdict cause, bool json, std::optional<std::string> file)
      : verdict(std::move(cause)), wants_json(json), incident(std::move(file)) {}
  Verdict verdict;
  bool wants_json;
  std::optional<std::string> incident;
};

/// A job as the terminal runs it: shows its progress and logs, asks about host keys, reports verdicts, handles Ctrl-C,
/// and stops it at the end of the scope.
class JobSession {
 public:
  explicit JobSession(const SessionOptions& options, LaunchGoal goal = LaunchGoal::Run);

  /// Follows a job that is not its own: it neither launches it nor stops it at the end of the scope.
  JobSession(const SessionOptions& options, const ControllerFactory& make_controller);
  ~JobSession();

  void send(Command command) { controller_->send(std::move(command)); }
  Controller& controller() { return *controller_; }

  /// The next event. Throws an Error if the launch failed, a JobFault after a status that has given up,
  /// and Interrupted after a signal.
  Event next();

  /// The same, if one comes within `timeout`.
  std::optional<Event> poll(std::chrono::milliseconds timeout = kInterruptLatency);

  /// Whether any verdict has been shown, a warning too.
  bool saw_verdict() const { return saw_verdict_; }

  /// Otherwise Telemetry comes only while the job loads.
  void keep_telemetry() { keeps_telemetry_ = true; }

  /// Skips to the next event of one type. A failed request is thrown.
  template <typename Wanted>
  Wanted await() {
    while (true) {
      Event event = next();
      if (auto* wanted = std::get_if<Wanted>(&event)) return std::move(*wanted);
      if (const auto* failed = std::get_if<RequestFailed>(&event)) raise(*failed);
    }
  }

  /// Throws a JobFault if a verdict explains the failure, and otherwise an Error.
  [[noreturn]] void raise(const RequestFailed& failed) const;

 private:
  bool is_wanted(const Event& event);
  void show(const Event& event);
  void show_loading(const Telemetry& telemetry) const;
  void show_status(const JobStatus& status);
  void show_grace(const Grace& grace) const;
  void show_restart(const JobRestarting& restart);
  void stop();

  DeferredInterrupts interrupts_;
  SessionOptions options_;
  Queue<Event> events_;
  std::atomic<bool> keeps_telemetry_ = false;
  bool ready_seen_ = false;  ///< The controller's thread's.
  bool ended_ = false;
  bool loaded_ = false;
  int64_t weight_bytes_ = 0;
  bool owns_job_ = false;
  JobStatus status_;
  bool saw_verdict_ = false;
  std::set<std::vector<int>> warned_ranks_;
  std::optional<JobFault> latest_fault_;  ///< Which may have failed a single request.
  std::unique_ptr<Controller> controller_;
};

/// These write to standard error.
void show_verdict(const Verdict& verdict, const std::optional<std::string>& incident);
void show_log(const LogLine& line);
void show_ready(const JobReady& ready);

/// Whether the status has a verdict, and does more than reword the one before.
bool has_new_verdict(const JobStatus& status, const JobStatus& before);

}  // namespace lockstep::cli
