#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/base/queue.h"
#include "engine/job/daemon/client.h"

namespace lockstep::test {

/// What a soak has done to a job in one round, and so what the job may say and do.
struct Damage {
  std::set<int> ranks;
  std::set<std::string> hosts_of_ranks;
  std::set<std::string> killed_hosts;  ///< Any of their processes may have ended.
  std::set<std::string> cut_hosts;     ///< Their ranks are healthy, and may only be called unreachable.
  bool is_survivable = false;          ///< It lies within the grace, so no rank may be replaced.
};

/// A job under a soak. It keeps requests open, and throws as soon as an answer differs from an undisturbed run's, a
/// request or the job fails, or something is blamed that has not been damaged.
class SoakJob {
 public:
  explicit SoakJob(const JobOptions& options);

  Damage& damage() { return damage_; }
  const JobPlan& plan() const { return plan_; }
  int controller_id() const { return controller_id_; }
  int restarts() const { return restarts_; }
  int answers() const { return answers_; }
  int slow_warnings() const { return slow_warnings_; }

  /// Starts answering, and returns once there have been so many tokens.
  void begin_round(int tokens);

  /// Lets the answers end, and returns once the job has been idle and ready for its probation, has no verdict,
  /// and hears from all its hosts.
  void end_round();

  void await_all_devices();

  /// These handle the job's events meanwhile.
  void wait_until(const std::function<bool()>& condition, const char* what);
  void wait_for(double seconds);

  /// The latest of what the job has said.
  std::string story() const;

 private:
  void ask();
  void handle_next_event();
  void check(const SequenceFinished& result);
  void check(const JobStatus& status);
  void check(const RequestVerdict& found);
  void check(const Telemetry& telemetry);
  void check(const JobRestarting& restart);
  void check(const JobReady& ready);
  void remember(const std::string& line);

  double probation_seconds_;
  std::vector<uint64_t> digests_;  ///< Of each question, from an undisturbed run on one rank.
  Damage damage_;
  JobPlan plan_;
  size_t all_ranks_ = 0;
  std::vector<LeftOutDevice> left_out_;
  std::optional<double> ready_seconds_;
  bool is_halted_ = false;
  std::vector<RankStatus> last_statuses_;
  bool hears_every_host_ = false;
  bool is_busy_ = false;
  RequestId next_request_ = 0;
  std::map<RequestId, std::vector<TokenId>> streamed_;  ///< By open request.
  int64_t tokens_ = 0;
  int restarts_ = 0;
  int answers_ = 0;
  int slow_warnings_ = 0;
  std::deque<std::string> story_;
  std::atomic<int> controller_id_ = 0;
  Queue<Event> events_;
  std::unique_ptr<JobClient> client_;
};

}  // namespace lockstep::test
