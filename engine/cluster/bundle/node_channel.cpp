#include "engine/cluster/bundle/node_channel.h"

#include "engine/base/error.h"
#include "engine/cluster/bundle/bootstrap.h"
#include "engine/cluster/bundle/relay_channel.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/cluster/ssh/ssh_shell.h"
#include "engine/os/subprocess.h"

namespace lockstep {
namespace {

// A POSIX shell on the host, inside its wrapper, that reads commands from its input.
std::unique_ptr<RunningCommand> start_shell(const Host& host, const SshSettings& settings, const Cancellation& cancel) {
  std::vector<std::string> wrapped = host.wrapper;
  wrapped.emplace_back("/bin/sh");
  if (!needs_ssh(host)) {
    if (wrapped.front().find('/') == std::string::npos && !find_in_path(wrapped.front())) {
      throw environment_error("Cannot reach {}: its wrapper {} is not a program on this computer's PATH.", host.name,
                              wrapped.front());
    }
    return std::make_unique<Subprocess>(wrapped);
  }
  std::unique_ptr<RunningCommand> shell = start_ssh_shell(host, settings, cancel);
  if (!host.wrapper.empty()) replace_shell(*shell, host, wrapped, cancel);
  return shell;
}

std::unique_ptr<NodeChannel> open_local_channel(const std::filesystem::path& node_program, ChannelHandlers handlers,
                                                const BundleCommand& command) {
  std::filesystem::path program = std::filesystem::absolute(node_program);
  SubprocessOptions options{.environment = {{"LOCKSTEP_NODE_PROGRAM", program}}};
  std::vector<std::string> words = bundled_command(command.program, command.arguments);
  // Only a program of the bundle from which this one runs needs that bundle's loader.
  if (program != lockstep::node_program()) {
    options.environment.insert({{"LOCKSTEP_NODE_LOADER", std::nullopt}, {"LOCKSTEP_NODE_LIBRARY_PATH", std::nullopt}});
    words = command.arguments;
    words.insert(words.begin(), command.program == kNodeName ? program : program.replace_filename(command.program));
  }
  return std::make_unique<RelayChannel>(std::make_unique<Subprocess>(words, options), command.program, "127.0.0.1",
                                        std::move(handlers));
}

}  // namespace

std::unique_ptr<NodeChannel> open_channel(const Host& host, const std::filesystem::path& node_program,
                                          const BundleCommand& command, const SshSettings& settings,
                                          ChannelHandlers handlers, const std::stop_token& cancel) {
  if (!needs_ssh(host) && host.wrapper.empty()) return open_local_channel(node_program, std::move(handlers), command);
  const Cancellation cancellation(cancel);
  const std::shared_ptr<const Bundle> bundle = load_bundle(node_program, cancellation);
  std::unique_ptr<RunningCommand> shell = start_shell(host, settings, cancellation);
  std::string address = bootstrap(*shell, host, *bundle, command, settings.copying, cancellation);
  return std::make_unique<RelayChannel>(std::move(shell), command.program, std::move(address), std::move(handlers));
}

}  // namespace lockstep
