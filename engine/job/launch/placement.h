#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/cluster/protocol/messages.h"
#include "engine/inference/planner/planner.h"
#include "engine/job/job_options.h"

/// Where a job's ranks go.
namespace lockstep {

/// Fills JobOptions::hosts, unless that has been done: with the hostfile's hosts after the filters, each with all the
/// variables that are forwarded to it, or else this computer. Options that contradict each other are bad input.
/// Whoever needs the hosts twice calls this first, since the hostfile may be a pipe.
void read_hosts(JobOptions& options);

/// Those hosts as a launch takes them: rotated, and without those that are avoided.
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

/// What to avoid to do without a whole host.
AvoidedDevice whole_host(const Host& host);

/// The same for each of the placements that place_on_host() has made.
std::vector<AvoidedDevice> devices_on_host(const JobOptions& options, const Host& host,
                                           std::span<const Placement> placements);

/// Plans without connecting to any host, for devices that each offer PlanOptions::gpu_memory_bytes.
JobPlan plan_offline(const JobOptions& options);

}  // namespace lockstep
