#pragma once

#include <memory>
#include <string>

#include "engine/cluster/ssh/ssh_connection.h"
#include "engine/os/running_command.h"

namespace lockstep {

/// Gives `command` to the login shell of `host`, without a terminal. The connection ends with the result.
std::unique_ptr<RunningCommand> start_ssh_command(std::unique_ptr<SshConnection> connection, const std::string& host,
                                                  const std::string& command, const Cancellation& cancel);

}  // namespace lockstep
