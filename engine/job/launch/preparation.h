#pragma once

#include <chrono>
#include <filesystem>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "engine/job/launch/file_sender.h"
#include "engine/job/launch/gather_trial.h"
#include "engine/job/launch/launch.h"
#include "engine/job/launch/pair_probe.h"

namespace lockstep {

/// Everything between a host's login and the start of its ranks: inspection, checks, and the supply of model and
/// libraries. A launch ends at the first failed check, which is thrown. LaunchGoal::Check and ::Survey report it, and
/// carry on as far as they can. One thread calls it, and no call waits.
class Preparation {
 public:
  /// There is a receiver for each of the launch's hosts.
  Preparation(Launch& launch, std::vector<FileSender::Receiver> hosts, std::filesystem::path node_program,
              EventSink sink);

  void opened(size_t host, const std::string& address);
  void receive(size_t host, const FromAgent& message);
  void tick(std::chrono::milliseconds elapsed);

  /// The host cannot take part: its link has ended, or it lacks what it needs.
  void lost(size_t host, const Failure& failure);
  void not_sent(size_t host, const SendingFailed& failed);
  void cancel() { files_.cancel(); }

  bool done() const { return stage_ == Stage::Done; }

  /// Once done, for LaunchGoal::Run and ::Plan.
  const std::optional<JobPlan>& plan() const { return plan_; }

  /// Why that plan does not fit, with the processes that hold memory of its GPUs.
  std::string explain_misfit() const;

  /// Starts a probe among the hosts whose addresses have been chosen.
  PairProbe start_probe(PairProbe::Measures measures) const;

 private:
  enum class Stage : uint8_t { Inspecting, Supplying, Measuring, Trying, Done };

  void inspected(size_t host, const HostInspected& inspection);
  void check_host(size_t host);
  void ask_for_model(size_t host);
  void model_found(size_t host, ModelFound model);
  void model_failed(size_t host, const ModelFailed& failed);
  void token_wanted(size_t host, const TokenWanted& wanted);
  void received(size_t host, const FilesReceived& files);

  void advance();
  void compare_networks();
  void supply_libraries();
  void compare_models();
  void conclude_probe();
  void start_measuring();
  void start_trial();
  void conclude_trial(const GatherTrial& trial);

  void report(const std::vector<HostCheck>& checks);
  void refuse(size_t host, const std::string& check, const Failure& failure, const std::string& remedy);
  [[noreturn]] void blame(size_t host, const Failure& failure) const;
  void show(size_t host, HostStage stage, const DownloadProgress& progress = {}) const;
  void send(size_t host, const ToAgent& message) const { hosts_[host].link->send(message); }
  SendToHost sender() const;
  LaunchGoal goal() const { return launch_.order().goal; }
  bool carries_on() const { return goal() == LaunchGoal::Check || goal() == LaunchGoal::Survey; }

  Launch& launch_;
  std::vector<FileSender::Receiver> hosts_;
  std::filesystem::path node_program_;
  EventSink sink_;

  Stage stage_ = Stage::Inspecting;
  std::set<size_t> opened_;
  std::set<std::pair<size_t, Artifact>> awaited_;   ///< What each host has yet to find or receive.
  std::set<std::pair<size_t, Artifact>> supplied_;  ///< What each has been offered of models and adapter.
  std::string busy_gpus_;                           ///< A line for each.
  bool ranks_could_run_ = true;
  bool measures_ = false;  ///< The rates of devices and links.
  std::optional<PairProbe> probe_;
  std::optional<GatherTrial> trial_;
  std::optional<JobPlan> plan_;
  std::map<std::string, std::optional<std::string>> main_commits_;  ///< By hub. The FileSender's thread's.
  std::promise<ModelFound> describe_here_;  ///< That thread keeps it before it offers a model for a plan.
  std::shared_future<ModelFound> described_here_ = describe_here_.get_future();
  FileSender files_;
};

}  // namespace lockstep
