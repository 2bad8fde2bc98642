#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "engine/job/recovery/incident_keeper.h"
#include "engine/job/recovery/open_requests.h"
#include "engine/job/recovery/recovery_policy.h"
#include "engine/job/recovery/rehearsal.h"
#include "engine/job/recovery/stall_clock.h"

namespace lockstep {

/// One job through all its launches. It carries out what its RecoveryPolicy decides. One thread calls it.
class SupervisedJob {
 public:
  /// A verdict whose incident file is on the disk.
  struct Recorded {
    VerdictChanged change;
  };
  struct Rehearsed {
    JobEnded end;
  };
  /// More requests wait to be sent, after whatever has come meanwhile.
  struct SendMore {};
  using Input = std::variant<Event, Recorded, Rehearsed, SendMore>;

  struct Services {
    Controller& inner;
    ControllerFactory make_controller;
    SaveIncident save_incident;
    EventSink sink;
    std::function<void(Input)> post;  ///< From any thread, for hear().
  };

  /// Launches it. Bad options or a bad hostfile are thrown.
  SupervisedJob(LaunchJob order, const Services& services);

  bool ended() const { return phase_ == Phase::Ended; }

  void handle_command(Command command);
  void handle_event(Input input);

  /// Call it several times a second.
  void tick();

 private:
  enum class Phase : uint8_t {
    Launching,
    Ready,
    Ending,    ///< Its processes, for a restart.
    Pausing,   ///< Between two launches.
    Stranded,  ///< A restart has failed. No process is left, and the user has the word.
    Stopping,
    Ended,
  };

  bool can_pass_verdict(const Event& event) const;
  void handle(Event event);
  void submit(RequestGroup group);
  void dispatch();
  template <typename Report>
  void accept(Report&& report);
  void adopt(JobPlanned planned);
  void resume(JobReady ready);
  void record(VerdictChanged change);
  void judge(VerdictChanged change);
  void catch_up();

  void recover();
  void give_up();
  void rehearse();
  void conclude_rehearsal(const JobEnded& end);
  void restart_as_told(const RestartJob& order);
  void restart(int attempt, const std::string& occasion, std::optional<Drill> drill = std::nullopt);
  LaunchJob next_order() const;
  void launch();
  void go_on_after(JobEnded end);
  void stop();
  void finish(JobEnded end);

  void hold_requests();
  bool is_running() const { return phase_ == Phase::Launching || phase_ == Phase::Ready; }
  bool is_launched() const { return phase_ != Phase::Pausing && phase_ != Phase::Stranded; }
  std::string describe_left_out() const;
  std::optional<Failure> failure() const;

  const Services& services_;
  LaunchJob order_;  ///< The first, with its hosts read, and with its pin once that is known.
  IncidentKeeper incidents_;
  OpenRequests requests_;
  Phase phase_ = Phase::Launching;
  bool expects_send_more_ = false;
  bool holds_requests_ = false;  ///< The inner job has none of them, and gets none.

  std::optional<RecoveryPolicy> policy_;  ///< From the first plan on, as are the next three.
  int first_context_ = 0;
  int context_ = 0;
  std::vector<AvoidedDevice> devices_;  ///< For each rank.

  std::optional<VerdictChanged> fault_;  ///< That stands.
  Suspects suspects_;                    ///< Of the latest fault, until they are left out.
  StallClock clock_;
  std::optional<VerdictChanged> restart_cause_;  ///< Until the new ranks are ready. It has no verdict for a sound job.
  double retry_seconds_ = 0;
  std::optional<Rehearsal> rehearsal_;

  /// While a verdict is recorded, this thread has `incidents_`. Tokens pass, and all else waits in order.
  std::deque<std::variant<Input, Command>> waiting_;
  std::jthread recorder_;
};

}  // namespace lockstep
