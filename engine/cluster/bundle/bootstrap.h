#pragma once

#include <string>
#include <vector>

#include "engine/cluster/bundle/bundle.h"
#include "engine/cluster/bundle/node_channel.h"
#include "engine/os/running_command.h"

namespace lockstep {

/// Turns a POSIX shell on `host`, which is reading commands from its input, into a program of the bundle. Copies the
/// bundle through it first if the host lacks it. What the login printed is left with the shell's standard error.
/// Returns the host's address as its sshd saw it.
std::string bootstrap(RunningCommand& shell, const Host& host, const Bundle& bundle, const BundleCommand& command,
                      const decltype(SshSettings::copying)& copying, const Cancellation& cancel);

/// Turns such a shell into any command. It takes the words as data, and interprets none.
void replace_shell(RunningCommand& shell, const Host& host, const std::vector<std::string>& command,
                   const Cancellation& cancel);

}  // namespace lockstep
