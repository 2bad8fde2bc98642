#pragma once

#include <memory>
#include <string>

#include "engine/cluster/bundle/node_channel.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/cluster/ssh/ssh_config.h"
#include "engine/os/running_command.h"

namespace lockstep {

/// Logs in with OpenSSH's client, whose questions go to the user, and runs `shell`: a command for a POSIX shell that
/// reads its input.
std::unique_ptr<RunningCommand> start_openssh_shell(const SshTarget& target, const std::string& shell,
                                                    const SshSettings& settings, LoginMemory& memory,
                                                    const Cancellation& cancel);

}  // namespace lockstep
