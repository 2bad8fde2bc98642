#include "engine/cluster/node_channel.h"

#include "engine/cluster/bootstrap.h"
#include "engine/cluster/relay_channel.h"
#include "engine/cluster/ssh_command.h"
#include "engine/cluster/ssh_login.h"
#include "engine/cluster/subprocess.h"

namespace lockstep {

std::unique_ptr<NodeChannel> open_local_channel(const std::filesystem::path& node_program, ChannelHandlers handlers) {
  const std::string program = std::filesystem::absolute(node_program);
  const SubprocessOptions options{.environment = {{"LOCKSTEP_NODE_PROGRAM", program},
                                                  {"LOCKSTEP_NODE_LOADER", std::nullopt},
                                                  {"LOCKSTEP_NODE_LIBRARY_PATH", std::nullopt}}};
  auto relay = std::make_unique<Subprocess>(std::vector<std::string>{program, "relay"}, options);
  return std::make_unique<RelayChannel>(std::move(relay), "127.0.0.1", std::move(handlers));
}

std::unique_ptr<NodeChannel> open_ssh_channel(const Host& host, const std::filesystem::path& node_program,
                                              const SshSettings& settings, ChannelHandlers handlers,
                                              const std::stop_token& cancel) {
  const Cancellation cancellation(cancel);
  const SshTarget target = resolve_ssh_target(host, settings.config_file, cancellation);
  const std::shared_ptr<const Bundle> bundle = load_bundle(node_program, cancellation);
  // Every login shell reads these two words alike.
  std::unique_ptr<RunningCommand> shell =
      start_ssh_command(log_in(target, settings, cancellation), host.name, "exec /bin/sh", cancellation);
  std::string address = bootstrap_relay(*shell, host.name, *bundle, settings.copying, cancellation);
  return std::make_unique<RelayChannel>(std::move(shell), std::move(address), std::move(handlers));
}

}  // namespace lockstep
