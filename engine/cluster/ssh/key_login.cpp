#include "engine/cluster/ssh/key_login.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace lockstep {
namespace {

UniqueFd connect_to_agent(const std::filesystem::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof(address.sun_path)) return {};
  path.native().copy(address.sun_path, sizeof(address.sun_path));
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) return {};
  return socket;
}

int offer_key_file(ssh_session session, const std::filesystem::path& file) {
  // Without a callback, OpenSSL would ask on the terminal.
  const auto no_passphrase = [](const char*, char*, size_t, int, int, void*) { return -1; };
  ssh_key imported = nullptr;
  if (ssh_pki_import_privkey_file(file.c_str(), nullptr, no_passphrase, nullptr, &imported) != SSH_OK) {
    return SSH_AUTH_DENIED;
  }
  const KeyHandle key(imported);
  return ssh_userauth_publickey(session, nullptr, key.get());
}

int offer_agent(ssh_session session, const std::filesystem::path& socket, const Cancellation& cancel) {
  const UniqueFd agent = connect_to_agent(socket);
  if (!agent) return SSH_AUTH_DENIED;
  const ShutDownOnCancel guard(agent.get(), cancel);
  ssh_set_agent_socket(session, ::fcntl(agent.get(), F_DUPFD_CLOEXEC, 3));
  return ssh_userauth_agent(session, nullptr);
}

}  // namespace

bool log_in_with_keys(const SshConnection& connection, const SshTarget& target, const Cancellation& cancel) {
  const ShutDownOnCancel guard(connection.socket(), cancel);
  ssh_session session = connection.session();
  int outcome = ssh_userauth_none(session, nullptr);
  if ((ssh_userauth_list(session, nullptr) & SSH_AUTH_METHOD_PUBLICKEY) != 0) {
    // Files go first: a server hangs up after a few wrong keys, and an agent may hold many.
    for (const std::filesystem::path& file : target.identity_files) {
      if (outcome == SSH_AUTH_DENIED) outcome = offer_key_file(session, file);
    }
    if (outcome == SSH_AUTH_DENIED && target.agent_socket) outcome = offer_agent(session, *target.agent_socket, cancel);
  }
  cancel.check();
  return outcome == SSH_AUTH_SUCCESS;
}

}  // namespace lockstep
