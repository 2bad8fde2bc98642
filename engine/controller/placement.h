#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/controller/job_options.h"
#include "engine/plan/planner.h"
#include "engine/protocol/messages.h"

/// Where a job's ranks go, and how they reach each other.
namespace lockstep {

/// The hostfile's hosts after the filters, each with all the variables that are forwarded to it, or else this computer.
/// Options that contradict each other are bad input.
std::vector<Host> job_hosts(const JobOptions& options);

/// The host's own path, which starts at its home unless it is absolute, or else the job's model.
std::string model_on(const Host& host, const JobOptions& options);

/// Bad input unless every host has a model to look for.
void require_model(const JobOptions& options, std::span<const Host> hosts);

/// A plain `localhost` is reached without SSH.
bool is_this_computer(const Host& host);

/// A placement for each rank of a host that offers `devices`. It has none if all are avoided. A slot beyond its GPUs
/// is bad input.
std::vector<Placement> place_on_host(const JobOptions& options, const Host& host, std::span<const DeviceInfo> devices);

struct HostNetwork {
  std::string host;
  std::string identity;                ///< Inventory::network.
  std::string reached_at;              ///< NodeChannel::address().
  std::vector<std::string> addresses;  ///< Inventory::addresses.
  std::optional<std::string> chosen;   ///< By the user.
};

/// The address at which each host's ranks listen, unless the user has chosen it: loopback if all hosts share one, and
/// otherwise never. A host that was not reached at an address of its own offers the one that is most like the others'.
std::vector<std::string> choose_addresses(std::span<const HostNetwork> hosts);

/// Plans without connecting to any host, for devices that each offer PlanOptions::gpu_memory_bytes.
JobPlan plan_offline(const JobOptions& options);

}  // namespace lockstep
