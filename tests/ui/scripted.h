#pragma once

#include <atomic>
#include <deque>
#include <vector>

#include "engine/job/daemon/client.h"
#include "engine/job/daemon/finder.h"
#include "tests/support/variants.h"
#include "tests/ui/driver.h"

namespace lockstep::test {

inline constexpr int64_t kMebibyte = int64_t{1} << 20;

/// Two ranks on each of node-a and node-b, a stage of 6 layers on each host.
JobPlan two_host_plan(DeviceKind device = DeviceKind::Cpu);

/// A rank in step 57 that has neither entered nor left all-gather 1,842, at the MLP output of layer 2.
RankStatus running_rank(int rank);

/// Rank 2 holds up the others.
Verdict stall_verdict();

/// A running job's status with this verdict.
JobStatus status_with(Verdict verdict, JobCondition condition = JobCondition::Stalled);

/// The document of a conversation that repeats this turn.
QJsonObject conversation_of(const ui::Turn& turn, int times);

/// What a controller that does nothing by itself has been told.
struct Recording {
  JobHandlers handlers;
  std::vector<Command> commands;

  /// Every command of that kind so far.
  template <typename Kind>
  std::vector<Kind> sent() const {
    return all_of_type<Kind>(commands);
  }

  /// These queue their news, as the controller's thread would.
  void post(Event event) const { handlers.event(std::move(event)); }
  void post(const JobSummary& summary) const { handlers.summary(summary); }
};

/// The test's end of the window's services. It is itself the recording of the job's controller.
struct Script : Recording {
  int detach_calls = 0;
  int stop_batch_calls = 0;
  std::vector<std::optional<ApiOptions>> api_orders;
  std::vector<BatchOptions> batches;
  std::string attached_id;
  std::vector<JobSummary> running_jobs;  ///< Set it only while the window is closed.
  std::atomic<int> notifications = 0;
  std::atomic<double> clock_seconds = 0;  ///< The window's clock, which stands still unless a test moves it.

  /// Waits until the window has a survey, check or plan under way, and returns its controller. That ends when told to.
  Recording& query(LaunchGoal goal);

 protected:
  void adapt(ui::Services& services);

 private:
  std::deque<Recording> queries_;
};

class ScriptedConsole : public Script, public Driver {
 public:
  /// It starts on the Launch page, or with `first_run` as it does for a new user.
  explicit ScriptedConsole(const JobOptions& given = {}, bool first_run = false);

  /// Returns once the window has handled the news.
  void play(Event event);
  void play(const JobSummary& summary);

  /// These come with a status, as a job sends them.
  void become_ready(JobReady ready);
  void begin_restart(const JobRestarting& restart);

  /// Presses Launch, and takes the job all the way to the playground.
  void launch(RankReady model = {.has_tokenizer = true, .has_chat_template = true}, JobPlan plan = two_host_plan());

  /// Sends a prompt, and has the job answer it.
  void converse(const QString& prompt, const std::string& answer);

  RequestId last_request() const { return sent<Request>().back().id; }
};

}  // namespace lockstep::test
