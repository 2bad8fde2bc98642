#pragma once

#include <string>
#include <vector>

#include "engine/job/daemon/job_summary.h"

/// The jobs of this user whose controllers run on this machine.
namespace lockstep {

/// Asks every controller for its summary, and removes the entries of those that were killed. Oldest first.
std::vector<JobSummary> list_local_jobs();

/// Ends a controller without talking to it: SIGINT, which stops its job in good order, and failing that SIGKILL, after
/// which its ranks end by themselves. Returns once it and its entry are gone.
void end_local_job(const std::string& id);

}  // namespace lockstep
