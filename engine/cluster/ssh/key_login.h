#pragma once

#include "engine/cluster/ssh/ssh_connection.h"

namespace lockstep {

/// Offers the key files that have no passphrase, and then the agent's keys. Returns whether one of them was enough.
[[nodiscard]] bool log_in_with_keys(const SshConnection& connection, const SshTarget& target,
                                    const Cancellation& cancel);

}  // namespace lockstep
