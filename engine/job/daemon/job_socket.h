#pragma once

#include <string>

#include "engine/os/unique_fd.h"

/// The Unix socket of a job's controller. Its name is abstract and follows from the job's id, so no way of ending
/// leaves a file behind. Each side hangs up on another user.
namespace lockstep {

std::string job_socket_name(const std::string& id);

/// For accept_own_user().
UniqueFd listen_for_job(const std::string& id);

struct JobContact {
  UniqueFd socket;     ///< None if the controller has let too many connections wait, or is gone.
  int process_id = 0;  ///< Of the controller, as the kernel vouches. 0 if it cannot be seen from here.
  bool listens = false;
};

/// Never waits, even for a frozen controller. The socket does not block.
JobContact contact_job(const std::string& id);

}  // namespace lockstep
