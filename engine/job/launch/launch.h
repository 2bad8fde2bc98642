#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/job/controller.h"
#include "engine/job/launch/nccl_network.h"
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

  /// Of all members, in the order of their ranks.
  std::vector<Placement> placements() const;
  int threads_on(size_t host) const;

  // These are known once every member has been inspected.
  bool asks_for_stage_across_hosts() const;
  bool needs_nccl() const;
  bool nccl_encrypts() const;

  /// Whether one of the host's ranks is in a stage with another host's.
  bool gathers_across_hosts(const JobPlan& plan, size_t host) const;

  /// From now on, plans and ranks do without it.
  void forgo(const NcclFeature& feature);

  /// Whether that is so, or all members have turned it off themselves.
  bool does_without(const NcclFeature& feature) const;

  /// What each host is to start.
  std::vector<StartRanks> assign_ranks(const JobPlan& plan) const;

  /// Returns the leader's report, once every rank is ready.
  std::optional<RankReady> ready(const JobPlan& plan, int rank, const RankReady& report);

  /// Names the host in a failure of its own, where the job has a hostfile.
  Failure attribute(size_t host, Failure failure) const;
  std::string attribute(const std::string& host, const std::string& message) const;

 private:
  std::optional<std::string> chosen_address(size_t host) const;
  std::vector<Setting> nccl_environment(const JobPlan& plan, size_t host) const;
  size_t host_of(int rank) const;
  bool pins_model() const { return order_.restartable || order_.options.identifies_model; }
  JobPin make_pin(const JobPlan& plan) const;
  int ranks_on_machine(const std::string& machine) const;

  LaunchJob order_;
  std::vector<Host> hosts_;
  std::vector<Findings> findings_;
  bool may_download_ = false;
  std::vector<NcclFeature> forgone_;
  std::string key_;  ///< Of the ranks' links.
  size_t ready_ranks_ = 0;
  RankReady leader_report_;
};

}  // namespace lockstep
