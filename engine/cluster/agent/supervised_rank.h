#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "engine/base/secrets.h"
#include "engine/cluster/agent/connection.h"
#include "engine/cluster/agent/controller_line.h"
#include "engine/cluster/agent/inspection/stillness.h"
#include "engine/cluster/protocol/messages.h"
#include "engine/diagnosis/recorder/rank_status.h"
#include "engine/os/process.h"

namespace lockstep {

/// An agent's hold on one rank: its process, flight recorder, link and log. Nothing here waits for the rank.
class SupervisedRank {
 public:
  using JoinHandler = std::function<void(const RankJoined&)>;

  /// Starts the rank. What it says goes to `controller`, and so does its log, without the secrets. Both must outlive
  /// this. Only its RankJoined goes to `on_join` instead.
  SupervisedRank(const RankSpec& spec, bool batch_scheduling, const Secrets& secrets, ControllerLine& controller,
                 JoinHandler on_join);

  const DeviceInfo& device() const { return device_; }
  int process_id() const { return status_.process_id; }
  bool leads() const { return leads_; }
  bool exited() const { return status_.process == ProcessState::Exited; }

  /// What to wait for, besides SIGCHLD, before calling serve().
  void add_interests(std::vector<pollfd>& interests) const;

  /// Moves bytes both ways. Returns true the one time that it finds the rank ended.
  bool serve();

  void send(std::string_view frame) { link_->send(frame); }
  void kill() const { process_->kill(); }
  void set_memory(const std::optional<DeviceUsage>& usage) { status_.memory = usage; }

  /// Looks at the recorder and the process afresh.
  const RankStatus& observe();

 private:
  using Clock = std::chrono::steady_clock;

  void read_link();
  void forward_log(const std::vector<std::string>& lines);
  std::vector<std::string> log_tail() const;

  const Secrets& secrets_;
  ControllerLine& controller_;
  JoinHandler on_join_;
  DeviceInfo device_;
  bool leads_;
  Recorder recorder_;
  std::unique_ptr<Connection> link_;
  UniqueFd output_;
  LogReader log_;
  std::unique_ptr<ChildProcess> process_;
  Stillness stillness_;

  RankStatus status_;
  std::optional<Failure> failure_;
  Clock::time_point failure_time_;
  Clock::time_point last_beat_ = Clock::now();
  Clock::time_point last_move_ = Clock::now();
  double cpu_seconds_ = 0;
  double cpu_seconds_at_move_ = 0;
};

}  // namespace lockstep
