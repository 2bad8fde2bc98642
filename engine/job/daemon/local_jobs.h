#pragma once

#include <string>
#include <vector>

#include "engine/job/daemon/job_summary.h"
#include "engine/os/unique_fd.h"

/// The jobs of this user whose controllers run on this machine.
namespace lockstep {

inline std::string job_socket_name(const std::string& id) { return "lockstep-job-" + id; }

struct JobContact {
  UniqueFd socket;     ///< None if the controller has let too many connections wait, or is gone.
  int process_id = 0;  ///< Of the controller, as the kernel vouches. 0 if it cannot be seen from here.
  bool listens = false;
};

/// Never waits, even for a frozen controller. The socket does not block.
JobContact contact_job(const std::string& id);

/// Asks every controller for its summary, and removes the entries of those that were killed. Oldest first.
std::vector<JobSummary> list_local_jobs();

/// Ends a controller without talking to it: SIGINT, which stops its job in good order, and failing that SIGKILL, after
/// which its ranks end by themselves. Returns once it and its entry are gone.
void end_local_job(const std::string& id);

}  // namespace lockstep
