#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/controller/controller.h"
#include "engine/controller/placement.h"

namespace lockstep {

/// The way from options to ranks that are ready. It takes the hosts' answers and says what to ask next; it does no
/// talking itself. Whatever ends a launch is thrown as an Error. Hosts go by their position in hosts().
class Launch {
 public:
  explicit Launch(LaunchJob order);

  const LaunchJob& order() const { return order_; }
  const std::vector<Host>& hosts() const { return hosts_; }

  InspectHost connected(size_t host, std::string address);
  FindModel inspected(size_t host, Inventory inventory);

  /// Returns the plan, once every host has the model.
  std::optional<JobPlan> found(size_t host, ModelFound model);

  /// What each host is to start.
  std::vector<StartRanks> assign_ranks(const JobPlan& plan) const;

  /// Returns the leader's report, once every rank is ready.
  std::optional<RankReady> ready(const JobPlan& plan, int rank, const RankReady& report);

  /// Names the host in a failure of its own, where the job has a hostfile.
  Failure attribute(size_t host, Failure failure) const;

 private:
  struct Findings {
    std::string address;
    Inventory inventory;
    std::vector<Placement> placements;
    std::optional<ModelFound> model;
  };

  int ranks_on_machine(const std::string& machine) const;

  LaunchJob order_;
  std::vector<Host> hosts_;
  std::vector<Findings> findings_;
  size_t ready_ranks_ = 0;
  RankReady leader_report_;
};

}  // namespace lockstep
