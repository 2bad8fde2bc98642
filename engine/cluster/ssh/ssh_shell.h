#pragma once

#include <memory>

#include "engine/cluster/bundle/node_channel.h"
#include "engine/os/running_command.h"

namespace lockstep {

/// Logs in, and starts a POSIX shell that reads commands from its input.
///
/// libssh makes the usual login, with a key to a known host: it needs no process, and lets us turn Nagle's algorithm
/// and delayed acknowledgements off. Every other login is made by OpenSSH's client, since nothing else does all that it
/// does.
std::unique_ptr<RunningCommand> start_ssh_shell(const Host& host, const SshSettings& settings,
                                                const Cancellation& cancel);

}  // namespace lockstep
