#include "engine/cluster/ssh/ssh_shell.h"

#include "engine/cluster/ssh/key_login.h"
#include "engine/cluster/ssh/known_hosts.h"
#include "engine/cluster/ssh/login_memory.h"
#include "engine/cluster/ssh/openssh_shell.h"
#include "engine/cluster/ssh/ssh_command.h"

namespace lockstep {
namespace {

// Every login shell reads these two words alike.
constexpr const char* kShellCommand = "exec /bin/sh";

// Null if the login takes more than a known host key and a key of the user's that is ready for use.
std::unique_ptr<SshConnection> log_in_with_libssh(const SshTarget& target, LoginMemory& memory,
                                                  const Cancellation& cancel) {
  // Servers lock out a client that keeps failing.
  const std::string refusal = "libssh refused " + target.ssh_command;
  if (!target.is_plain || memory.recall(refusal)) return nullptr;

  const KnownHosts known(target);
  auto connection = std::make_unique<SshConnection>(target, cancel);
  if (!connection->exchange_keys(target, known.algorithms(), cancel)) return nullptr;
  if (!known.recognises(connection->host_key().get())) return nullptr;
  if (log_in_with_keys(*connection, target, cancel)) return connection;
  memory.remember(refusal, "");
  return nullptr;
}

}  // namespace

std::unique_ptr<RunningCommand> start_ssh_shell(const Host& host, const SshSettings& settings,
                                                const Cancellation& cancel) {
  const SshTarget target = resolve_ssh_target(host, settings.config_file, cancel);
  const std::shared_ptr<LoginMemory> memory = settings.memory ? settings.memory : std::make_shared<LoginMemory>();
  if (std::unique_ptr<SshConnection> connection = log_in_with_libssh(target, *memory, cancel)) {
    return start_ssh_command(std::move(connection), host.name, kShellCommand, cancel);
  }
  return start_openssh_shell(target, kShellCommand, settings, *memory, cancel);
}

}  // namespace lockstep
