#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/backend/drill.h"
#include "engine/cluster/hostfile.h"
#include "engine/plan/plan.h"

namespace lockstep {

/// What to run, and where.
struct JobOptions {
  std::string model;                              ///< A hub name, or a folder on the hosts.
  std::optional<std::filesystem::path> hostfile;  ///< Without one, the job runs on this computer.
  HostFilter filter;
  std::optional<int> ranks;  ///< On this computer. The default is one for each GPU, or `default_cpu_ranks`.
  int default_cpu_ranks = 1;
  std::optional<DeviceKind> device;  ///< The default is the GPUs, where a host has any.
  PlanOptions plan;
  std::optional<std::filesystem::path> ssh_config;
  bool random_weights = false;
  std::optional<Drill> drill;
};

}  // namespace lockstep
