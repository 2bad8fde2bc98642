#pragma once

#include <memory>

#include "engine/cluster/bundle/node_channel.h"
#include "engine/cluster/ssh/ssh_connection.h"

namespace lockstep {

/// Connects, checks the host's key, and logs in.
std::unique_ptr<SshConnection> log_in(const SshTarget& target, const SshSettings& settings, const Cancellation& cancel);

}  // namespace lockstep
