#pragma once

#include <string>
#include <vector>

#include "engine/controller/job_options.h"
#include "engine/diagnosis/verdict.h"

namespace lockstep {

/// What a restart could leave out, going by a verdict.
struct Suspects {
  std::vector<AvoidedDevice> devices;
  std::string description;  ///< "GPU 1 of node-b".
};

/// The hosts of an Unreachable verdict, or else the devices of its ranks. None if no rank would be left.
Suspects find_suspects(const JobPlan& plan, const Verdict& verdict);

}  // namespace lockstep
