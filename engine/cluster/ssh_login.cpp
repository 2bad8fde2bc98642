#include "engine/cluster/ssh_login.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "engine/base/error.h"
#include "engine/cluster/known_hosts.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<SshConnection> connect_to_known_host(const SshTarget& target, const SshSettings& settings,
                                                     const Cancellation& cancel) {
  const KnownHosts known(target);
  auto connection = std::make_unique<SshConnection>(target, known.algorithms(), cancel);
  const KeyHandle key = connection->host_key();
  if (known.recognises(key.get())) return connection;
  if (target.new_keys == NewKeyPolicy::Accept) {
    known.remember(key.get());
    return connection;
  }

  const UnknownHostKey unknown{target.alias, type_of(key.get()), fingerprint_of(key.get())};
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
  known.remember(key.get());
  connection = std::make_unique<SshConnection>(target, known.algorithms(), cancel);
  if (fingerprint_of(connection->host_key().get()) != unknown.fingerprint) {
    throw environment_error("The host key of {} has changed since it was accepted a moment ago.", target.alias);
  }
  return connection;
}

UniqueFd connect_to_agent(const fs::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof(address.sun_path)) return {};
  path.native().copy(address.sun_path, sizeof(address.sun_path));
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) return {};
  return socket;
}

// Tries one way to log in after another, and keeps an account of them for the error.
class Authentication {
 public:
  Authentication(const SshConnection& connection, const SshTarget& target, const Cancellation& cancel)
      : connection_(connection), target_(target), cancel_(cancel) {}

  void run() {
    const ShutDownOnCancel guard(connection_.socket(), cancel_);
    if (succeeded(ssh_userauth_none(connection_.session(), nullptr))) return;
    if ((ssh_userauth_list(connection_.session(), nullptr) & SSH_AUTH_METHOD_PUBLICKEY) == 0) {
      throw refusal("the host does not accept keys", "Set PubkeyAuthentication yes in its sshd_config.");
    }
    // Files go first: a server hangs up after a few wrong keys, and an agent may hold many.
    for (const fs::path& file : target_.identity_files) {
      if (try_file(file)) return;
    }
    if ((!target_.identities_only || unreadable_) && try_agent()) return;

    const std::string cause = tried_.empty() ? "there is no key to offer" : "it accepts none of " + tried_;
    if (unreadable_) {
      throw refusal(cause, fmt::format("If {0} has a passphrase, run 'ssh-add {0}' first.", unreadable_->string()));
    }
    throw refusal(cause, fmt::format("Check the user name, and install your key there with ssh-copy-id, so that '{}' "
                                     "asks for no password.",
                                     target_.ssh_command));
  }

 private:
  bool try_file(const fs::path& file) {
    if (::access(file.c_str(), F_OK) != 0) return false;
    const auto no_passphrase = [](const char*, char*, size_t, int, int, void*) { return -1; };
    ssh_key imported = nullptr;
    if (ssh_pki_import_privkey_file(file.c_str(), nullptr, no_passphrase, nullptr, &imported) != SSH_OK) {
      if (!unreadable_) unreadable_ = file;
      return false;
    }
    const KeyHandle key(imported);
    note(file.string());
    return succeeded(ssh_userauth_publickey(connection_.session(), nullptr, key.get()));
  }

  bool try_agent() {
    const UniqueFd agent = target_.agent_socket ? connect_to_agent(*target_.agent_socket) : UniqueFd();
    if (!agent) return false;
    const ShutDownOnCancel guard(agent.get(), cancel_);
    ssh_set_agent_socket(connection_.session(), ::fcntl(agent.get(), F_DUPFD_CLOEXEC, 3));
    note("the agent's keys");
    return succeeded(ssh_userauth_agent(connection_.session(), nullptr));
  }

  bool succeeded(int outcome) const {
    cancel_.check();
    if (outcome == SSH_AUTH_SUCCESS || outcome == SSH_AUTH_DENIED) return outcome == SSH_AUTH_SUCCESS;
    if (outcome == SSH_AUTH_PARTIAL) {
      throw refusal("it wants a second factor after the key", "Lockstep logs in with a key alone.");
    }
    throw refusal(connection_.last_error(), fmt::format("Check that '{}' works.", target_.ssh_command));
  }

  void note(const std::string& attempt) { tried_ += (tried_.empty() ? "" : ", ") + attempt; }

  Error refusal(std::string_view cause, std::string_view remedy) const {
    return environment_error("{} refused the login of user {}: {}. {}", target_.alias, target_.user, cause, remedy);
  }

  const SshConnection& connection_;
  const SshTarget& target_;
  const Cancellation& cancel_;
  std::string tried_;
  std::optional<fs::path> unreadable_;  // The first key file that has a passphrase, or that only an agent can use.
};

}  // namespace

std::unique_ptr<SshConnection> log_in(const SshTarget& target, const SshSettings& settings,
                                      const Cancellation& cancel) {
  std::unique_ptr<SshConnection> connection = connect_to_known_host(target, settings, cancel);
  Authentication(*connection, target, cancel).run();
  return connection;
}

}  // namespace lockstep
