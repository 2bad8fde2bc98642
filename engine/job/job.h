#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "engine/job/attempt/attempt.h"
#include "engine/job/recovery/grace_timer.h"
#include "engine/job/recovery/incident_keeper.h"
#include "engine/job/recovery/recovery_policy.h"
#include "engine/job/recovery/rehearsal.h"
#include "engine/job/request_table.h"

namespace lockstep {

/// All that a job takes from the world, so that a test can stand in for any of it.
struct JobServices {
  AttemptFactory start_attempt;
  EventSink sink;
  SaveIncident save = save_incident;
};

std::unique_ptr<Controller> start_controller(JobServices services);

/// A job from its launch to its end: its requests, its status, its fault policy, its incidents and the present attempt.
///
/// - A verdict's incident file is written before the verdict is published, and before anything is stopped.
/// - Requests outlast attempts. A restart has the first launch's hosts and model, and resumes each from its last token.
/// - With FaultOptions::recover the job restarts by itself, until its RecoveryPolicy gives up.
///
/// Only the thread that serves `tasks` may call it.
class Job {
 public:
  /// Launches it. Bad options or a bad hostfile are thrown.
  Job(LaunchJob order, const JobServices& services, TaskQueue& tasks);

  bool ended() const { return status_.phase == JobPhase::Ended; }

  /// It takes effect at the next settle().
  void handle(Command command) { inbox_.emplace_back(std::in_place_type<Command>, std::move(command)); }

  /// Acts on all that has come in, and feeds the leader. Call it after each task.
  void settle();

  /// Call it about ten times a second, with the time since the last call.
  void tick(std::chrono::milliseconds elapsed);

 private:
  using Input = std::variant<Command, AttemptEvent>;

  static bool may_overtake_verdict(const Input& input);
  void execute(Command command);
  void observe(Event event);
  void publish() const { services_.sink(status_); }

  // Requests.
  void submit(Request request);
  void cancel(CancelRequests range);
  template <typename Report>
  void accept(Report report);
  void feed_leader();
  std::vector<Request> take_requests();
  void recall_requests();
  void publish_counts();
  bool is_serving() const { return status_.phase == JobPhase::Ready && !status_.failed(); }

  // Verdicts.
  void record(Diagnosis diagnosis);
  void judge(const Diagnosis& diagnosis, std::optional<std::string> incident);
  void recover();
  void give_up();
  void rehearse(std::chrono::milliseconds elapsed);
  std::optional<Failure> fault() const;
  bool is_recording() const { return recorder_.joinable(); }
  bool recovers() const { return order_.options.faults.recover; }

  // Attempts.
  void launch(LaunchJob order);
  LaunchJob next_order() const;
  void adopt(JobPlanned planned);
  void begin_serving(JobReady ready);
  void restart_by_hand(const RestartJob& order);
  void restart(int attempt, const std::string& occasion, std::optional<Drill> drill = std::nullopt);
  void announce_restart(int attempt, std::vector<std::string> circumstances, const std::string& remark = "");
  void follow_attempt(JobEnded end);
  void stop();
  void finish(JobEnded end);

  const JobServices& services_;
  TaskQueue& tasks_;
  LaunchJob order_;  ///< The first, with its hosts read, and with its pin once that is known.
  JobStatus status_{JobPhase::Launching};
  std::deque<Input> inbox_;

  RequestTable requests_;
  std::vector<LeaderCommand> for_leader_;  ///< Other than requests.
  RequestCounts published_counts_;

  std::unique_ptr<Attempt> attempt_;        ///< None between two launches, or once a restart has failed for good.
  bool replaces_attempt_ = false;           ///< The present one is ending, and the next is to follow.
  std::optional<double> relaunch_seconds_;  ///< When the pause between two launches is over.
  JobPlan plan_;                            ///< The latest.
  std::vector<AvoidedDevice> devices_;      ///< For each rank of that.
  int first_context_ = 0;

  std::optional<RecoveryPolicy> policy_;  ///< From the first plan on.
  GraceTimer grace_;
  Suspects suspects_;                        ///< Of the latest fault, until they are left out.
  std::optional<JobStatus> before_restart_;  ///< Until the new ranks are ready.
  std::optional<Rehearsal> rehearsal_;

  IncidentKeeper incidents_;    ///< The recorder's, while that runs.
  std::deque<Input> deferred_;  ///< What waits for the recorder, in order.
  TaskScope scope_{tasks_};
  std::jthread recorder_;  ///< Writes an incident file, so that no token waits for the disk.
};

}  // namespace lockstep
