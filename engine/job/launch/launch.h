#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/job/controller.h"
#include "engine/job/launch/placement.h"

namespace lockstep {

/// What a launch has learnt of one host, and decided for it.
struct Findings {
  bool left_out = false;  ///< It has no rank left, or has failed a check of `lockstep doctor`.
  std::string reached_at;
  std::optional<HostInspected> inspection;
  std::vector<Placement> placements;
  std::string address;  ///< Where its ranks listen.
  std::optional<ModelFound> model;
  std::map<Artifact, std::string> received;  ///< Where it has put a model or an adapter that it was sent.
  std::optional<int> cuda_major;             ///< Of the back end that its ranks are to load.
  std::vector<std::string> libraries;        ///< The paths of those that go with that.
};

/// A launch has failed on one host or device, and might work without it.
class DeviceFailed : public Error {
 public:
  DeviceFailed(const Failure& failure, AvoidedDevice failed) : Error(failure), device(std::move(failed)) {}

  AvoidedDevice device;
};

/// The decisions between options and ranks that are ready. It takes the hosts' answers and says what to ask; it does
/// no talking itself. Whatever ends a launch is thrown as an Error. Hosts go by their position in hosts().
class Launch {
 public:
  explicit Launch(LaunchJob order);

  const LaunchJob& order() const { return order_; }
  const std::vector<Host>& hosts() const { return hosts_; }
  Findings& findings(size_t host) { return findings_[host]; }

  /// The hosts that are not left out.
  std::vector<size_t> members() const;

  /// The host gets its variables, but no secret for the hub: it asks for the token if it has to download.
  InspectHost connected(size_t host, std::string address);

  /// Refuses another version of Lockstep.
  void inspected(size_t host, HostInspected inspection);
  void place_ranks(size_t host);

  /// Its name is empty if there is no model to look for.
  FindModel model_request(size_t host) const;

  /// Empty unless the job has one for the host.
  std::string hub_token(size_t host) const;

  /// Throws model_lost() if it is not the pinned one.
  void found(size_t host, ModelFound model);

  /// Once every member has answered: those that have only previewed the weights, and are to be asked again. None if
  /// the plan does not fit, which saves the download.
  std::vector<size_t> allow_downloads();

  /// Once every member has been inspected.
  void choose_addresses();

  /// The model on which the hosts that have one agree. Some host must.
  ModelDescription agreed_model() const;
  JobPlan plan() const;

  /// That plan, with all that a restart needs to know.
  JobPlanned announce(const JobPlan& plan) const;

  /// For each rank: what to avoid, to do without it.
  std::vector<AvoidedDevice> devices() const;

  /// All ranks side by side, for a GatherTrial.
  JobPlan trial_plan() const;

  /// From now on, plans and ranks do without direct copies between GPUs.
  void forgo_peer_copies();

  /// What each host is to start.
  std::vector<StartRanks> assign_ranks(const JobPlan& plan) const;

  /// Returns the leader's report, once every rank is ready.
  std::optional<RankReady> ready(const JobPlan& plan, int rank, const RankReady& report);

  /// Names the host in a failure of its own, where the job has a hostfile.
  Failure attribute(size_t host, Failure failure) const;
  std::string attribute(const std::string& host, const std::string& message) const;

 private:
  std::vector<Placement> placements() const;
  size_t host_of(int rank) const;
  bool pins_model() const { return order_.restartable || order_.options.identifies_model; }
  JobPin make_pin(const JobPlan& plan) const;
  int ranks_on_machine(const std::string& machine) const;

  LaunchJob order_;
  std::vector<Host> hosts_;
  std::vector<Findings> findings_;
  bool may_download_ = false;
  bool forgoes_peer_copies_ = false;
  size_t ready_ranks_ = 0;
  RankReady leader_report_;
};

}  // namespace lockstep
