#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/diagnosis/verdicts/diagnose.h"
#include "engine/job/job_options.h"

namespace lockstep {

/// A fault that a request may have caused.
struct RankCrash {
  std::vector<AvoidedDevice> devices;
  bool killed = false;  ///< By SIGKILL: for lack of memory, or by somebody.
};

/// What may be behind a verdict.
struct Suspects {
  std::vector<AvoidedDevice> devices;  ///< Those of the verdict's ranks, or their whole hosts.
  bool are_silent = false;             ///< Logging in to those hosts has failed already.
  std::optional<RankCrash> crash;
  std::string reason;  ///< The verdict's message.
};

/// `devices` has one for each rank.
Suspects find_suspects(std::span<const AvoidedDevice> devices, const Verdict& verdict, const JobObservation& basis);

/// Whether avoiding `avoided` leaves out `device`: it is the same, or its host.
bool covers(const AvoidedDevice& avoided, const AvoidedDevice& device);

/// "GPU 1", "CPU rank 1", or empty for a whole host.
std::string name_on_host(const AvoidedDevice& device);

/// "GPU 1 of node-b, node-c".
std::string list_devices(std::span<const AvoidedDevice> devices);

}  // namespace lockstep
