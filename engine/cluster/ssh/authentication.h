#pragma once

#include "engine/cluster/bundle/node_channel.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/cluster/ssh/ssh_connection.h"

namespace lockstep {

/// Logs in with key files, the agent, keys that need a passphrase, keyboard-interactive or a password, in that order,
/// and with several where the server wants that. Returns false if the server hung up while the user was being asked,
/// so that another connection is worth a try. A refusal is an environment error that says what was tried.
[[nodiscard]] bool authenticate(const SshConnection& connection, const SshTarget& target, const SshSettings& settings,
                                LoginMemory& memory, const Cancellation& cancel);

}  // namespace lockstep
