#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/cluster/hostfile/hostfile.h"
#include "engine/cluster/protocol/host_facts.h"
#include "engine/cluster/protocol/host_reports.h"
#include "engine/diagnosis/recorder/rank_status.h"
#include "engine/inference/planner/planner.h"

/// The checks that need only what one host has said of itself.
namespace lockstep {

/// From a failure whose first sentence gives the cause. `remedy` serves if it says no more.
HostCheck failed_check(const std::string& host, const std::string& name, const Failure& failure,
                       const std::string& remedy);

/// "1.2 GiB/s", for whatever number a host has measured.
std::string format_speed(double bytes_per_second);

/// A report on a rank that the plan lacks is an environment error.
void require_rank_of(const JobPlan& plan, const RankStatus& status);

HostCheck check_login(const Host& host);
HostCheck check_bundle(const std::string& host, const Inventory& inventory, const HostFacts& facts);

/// The host with its slots counted among the devices that it offers, which leave out lost cards and those in MIG mode.
/// Throws if all of its slots are such cards.
Host without_faulty_cards(Host host, const HostFacts& facts);

/// The highest compute capability of these GPUs; 0 if it is not known.
int newest_capability(const HostFacts& facts, std::span<const Placement> placements);

/// Those of the host's CUDA back ends that its driver runs on these GPUs, the newest first.
std::vector<int> usable_backends(const HostFacts& facts, std::span<const Placement> placements);

/// Whether there is one.
HostCheck check_driver(const std::string& host, const HostFacts& facts, std::span<const Placement> placements);

/// The driver, each device on which a rank would run, and faulty cards. `placements` must not be empty.
std::vector<HostCheck> check_devices(const std::string& host, const Inventory& inventory, const HostFacts& facts,
                                     std::span<const Placement> placements);

HostCheck check_shared_memory(const std::string& host, const HostFacts& facts);
HostCheck check_disk(const std::string& host, const HostFacts& facts);

}  // namespace lockstep
