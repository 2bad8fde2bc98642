#pragma once

#include <chrono>

#include "engine/cluster/agent/survey/host_survey.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

struct AgentLimits {
  std::chrono::milliseconds silence =
      std::chrono::minutes(2);  ///< Of the controller, unless InspectHost says otherwise.
  std::chrono::milliseconds rank_exit = std::chrono::seconds(3);          ///< For a rank to end by itself.
  std::chrono::milliseconds wrapped_rank_exit = std::chrono::minutes(2);  ///< A wrapper may have a report to write.
  std::chrono::milliseconds killed_rank_exit = std::chrono::seconds(30);  ///< A GPU's driver can hold a process up.
};

/// Serves one job on this host, for the controller at the other end of the socket: inspects the host, finds the model,
/// and starts, watches and stops ranks. Returns when they have ended, after a StopRanks, a closed socket, a long
/// silence or SIGTERM. Call it on the main thread, before any other starts, since it takes over signals. A relay that
/// calls at `listener` takes the place of the first.
void run_agent(UniqueFd controller, UniqueFd listener, DeviceMonitors monitors, const AgentLimits& limits = {});

}  // namespace lockstep
