#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "engine/job/events.h"
#include "engine/job/job_options.h"

namespace lockstep {

enum class LaunchGoal : uint8_t {
  Run,
  Plan,      ///< Download no weights, and end after JobPlanned.
  Check,     ///< Report a HostCheck for every check of every host, whichever fail, and end. The model may be empty.
  Rehearse,  ///< Prepare the hosts as for a run, and end before any plan or rank. It disturbs no job that runs there.
  Survey,    ///< Report each host as HostSurveyed, or with a failed HostCheck, and answer ListFolder until StopJob.
};

/// Always answered, in the end, by a JobEnded. A controller runs one job at a time, and refuses a second.
struct LaunchJob {
  JobOptions options;
  LaunchGoal goal = LaunchGoal::Run;
  bool restartable = true;      ///< Otherwise no pin is made, which spares a single host the hashing of its model.
  std::optional<JobPin> pin;    ///< From the JobPlanned of the job that this one restarts.
  bool checks_kernels = false;  ///< For LaunchGoal::Check: every device also runs the selftest.
};

struct AnswerHostKey {
  std::string host;
  bool trust = false;
};

struct AnswerSecret {
  std::string host;
  std::optional<std::string> secret;  ///< An empty optional gives up the login. Never store or log it.
};

/// Answered by a FolderListed.
struct ListFolder {
  std::string host;
  std::string path;  ///< Empty for the home folder.
};

/// Ends the job's processes and starts them again. Open requests carry on from their last token.
struct RestartJob {
  bool without_suspects = false;  ///< Leave out the GPUs or hosts that the verdict names, if the rest hold the model.
                                  ///< Otherwise all devices are used again.
  std::optional<Drill> drill;     ///< For the new ranks. A job's own drill is not repeated.
};

/// Cancels a launch, or ends a job's processes, frozen ones too. The ranks of a healthy job get a moment to end by
/// themselves; a second StopJob cuts that short.
struct StopJob {};

/// Requests that reach the leader between the same two steps.
struct RequestGroup {
  std::vector<Request> requests;
};

/// Cancels every open request with an id from `first` to `last`.
struct CancelRequests {
  RequestId first = 0;
  RequestId last = 0;
};

/// A Request sent during the launch waits until the job is ready.
using Command = std::variant<LaunchJob, AnswerHostKey, AnswerSecret, ListFolder, RestartJob, StopJob, Request,
                             RequestGroup, CancelRequest, CancelRequests, MeasureDevice>;

/// Runs jobs for the window and the terminal alike: commands in, events out, as plain values.
class Controller {
 public:
  /// Stops the job, and waits for that.
  virtual ~Controller() = default;

  /// Never waits and never throws: failures come back as events.
  virtual void send(Command command) = 0;
};

/// Called in order, from the controller's own thread. It must not wait.
using EventSink = std::function<void(Event)>;

using ControllerFactory = std::function<std::unique_ptr<Controller>(EventSink)>;

/// A controller in this process: one thread, which runs a Job for each launch. `node_program` is the `lockstep-node` to
/// run here and to copy to hosts.
std::unique_ptr<Controller> start_controller(const std::filesystem::path& node_program, EventSink sink);

/// The `lockstep-node` beside the running program.
std::filesystem::path default_node_program();

// The refusals that a controller in any process makes.
inline Error no_job_running() { return environment_error("No job is running."); }
inline Error job_running_already() { return bad_input("A job is running already. Stop it first."); }
inline Error job_stopped() { return environment_error("The job has been stopped."); }
inline Error request_open_already(RequestId request) { return bad_input("Request {} is open already.", request); }

}  // namespace lockstep
