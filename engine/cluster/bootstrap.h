#pragma once

#include <string>

#include "engine/cluster/bundle.h"
#include "engine/cluster/node_channel.h"
#include "engine/cluster/running_command.h"

namespace lockstep {

/// Turns a POSIX shell on `host`, which is reading commands from its input, into `lockstep-node relay`. Copies the
/// bundle through it first if the host lacks it. What the login printed is left with the shell's standard error.
/// Returns the host's address as its sshd saw it.
std::string bootstrap_relay(RunningCommand& shell, const std::string& host, const Bundle& bundle,
                            const decltype(SshSettings::copying)& copying, const Cancellation& cancel);

}  // namespace lockstep
