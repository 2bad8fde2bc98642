#include "engine/cluster/ssh/ssh_login.h"

#include "engine/base/error.h"
#include "engine/cluster/ssh/authentication.h"
#include "engine/cluster/ssh/known_hosts.h"

namespace lockstep {
namespace {

constexpr int kConnections = 3;

void keep_key(const KnownHosts& known, const KeyHandle& key, const SshSettings& settings) {
  try {
    known.remember(key.get());
  } catch (const Error& error) {
    if (settings.key_not_kept) settings.key_not_kept(error.what());
  }
}

std::unique_ptr<SshConnection> connect_to_known_host(const SshTarget& target, const SshSettings& settings,
                                                     LoginMemory& memory, const Cancellation& cancel) {
  const KnownHosts known(target);
  auto connection = std::make_unique<SshConnection>(target, known.algorithms(), cancel);
  const KeyHandle key = connection->host_key();
  if (known.recognises(key.get())) return connection;
  if (target.new_keys == NewKeyPolicy::Accept) {
    keep_key(known, key, settings);
    return connection;
  }

  const UnknownHostKey unknown{target.alias, type_of(key.get()), fingerprint_of(key.get())};
  // With UserKnownHostsFile /dev/null, nothing else keeps the answer.
  const std::string subject = fmt::format("host {} {} {}", target.alias, target.host_name, target.port);
  if (memory.recall(subject) == unknown.fingerprint) return connection;
  const bool strict = target.new_keys == NewKeyPolicy::Refuse;
  connection.reset();  // The user may take longer to answer than the server waits for a login.
  const bool trusted = !strict && settings.trust_key && settings.trust_key(unknown);
  cancel.check();
  if (!trusted) {
    throw environment_error("The host key of {} is not known: {} {}. If that is the right key, {}.", unknown.host,
                            unknown.key_type, unknown.fingerprint,
                            strict ? "add it to the known hosts, as the SSH config's StrictHostKeyChecking demands"
                                   : fmt::format("run '{}' once and accept it", target.ssh_command));
  }
  keep_key(known, key, settings);
  memory.remember(subject, unknown.fingerprint);
  connection = std::make_unique<SshConnection>(target, known.algorithms(), cancel);
  if (fingerprint_of(connection->host_key().get()) != unknown.fingerprint) {
    throw environment_error("The host key of {} has changed since it was accepted a moment ago.", target.alias);
  }
  return connection;
}

}  // namespace

std::unique_ptr<SshConnection> log_in(const SshTarget& target, const SshSettings& settings,
                                      const Cancellation& cancel) {
  const std::shared_ptr<LoginMemory> memory = settings.memory ? settings.memory : std::make_shared<LoginMemory>();
  for (int attempt = 0; attempt < kConnections; ++attempt) {
    std::unique_ptr<SshConnection> connection = connect_to_known_host(target, settings, *memory, cancel);
    if (authenticate(*connection, target, settings, *memory, cancel)) return connection;
  }
  throw environment_error("{} hung up each time before its questions were answered. Launch again, and answer sooner.",
                          target.alias);
}

}  // namespace lockstep
