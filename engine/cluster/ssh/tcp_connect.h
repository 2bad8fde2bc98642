#pragma once

#include "engine/cluster/ssh/ssh_config.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

/// Looks the target's name up and tries each of its addresses. The socket sends small writes at once.
UniqueFd connect_tcp(const SshTarget& target, const Cancellation& cancel);

}  // namespace lockstep
