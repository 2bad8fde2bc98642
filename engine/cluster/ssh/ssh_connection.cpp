#include "engine/cluster/ssh/ssh_connection.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/cluster/ssh/tcp_connect.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kReplyTimeout = 60s;

// AES-GCM first: with AES instructions it keeps up with a fast link.
constexpr const char* kCiphers =
    "aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes128-ctr,aes192-ctr,aes256-ctr";

/// The number may have been closed, and be another thread's by now. So it is looked up, and not used as a descriptor.
bool is_still_copy_of(int socket, int number) {
  struct stat original{};
  struct stat copy{};
  return ::fstat(socket, &original) == 0 && ::stat(fmt::format("/proc/self/fd/{}", number).c_str(), &copy) == 0 &&
         original.st_dev == copy.st_dev && original.st_ino == copy.st_ino;
}

// An option that libssh refuses keeps its default, such as this computer's user name.
void set_option(ssh_session session, ssh_options_e option, const void* value) {
  if (ssh_options_set(session, option, value) != SSH_OK) {
    throw environment_error("Cannot start an SSH session: {}.", ssh_get_error(session));
  }
}

void set_timeout(ssh_session session, std::chrono::seconds timeout) {
  const long seconds = timeout.count();
  set_option(session, SSH_OPTIONS_TIMEOUT, &seconds);
}

}  // namespace

SshConnection::SshConnection(const SshTarget& target, const Cancellation& cancel)
    : socket_(connect_tcp(target, cancel)), session_(ssh_new()) {
  if (session_) lent_socket_ = ::fcntl(socket_.get(), F_DUPFD_CLOEXEC, 3);
  if (lent_socket_ < 0) throw system_error("Cannot start an SSH session");
}

bool SshConnection::exchange_keys(const SshTarget& target, const std::string& host_key_algorithms,
                                  const Cancellation& cancel) {
  configure(target, host_key_algorithms);
  const ShutDownOnCancel guard(socket(), cancel);
  if (ssh_connect(session()) == SSH_OK) {
    set_timeout(session(), kReplyTimeout);
    return true;
  }
  cancel.check();
  if (ssh_get_serverbanner(session()) != nullptr) return false;
  throw environment_error("Cannot connect to {} (port {}): no SSH handshake ({}). Check that '{}' works.", target.alias,
                          target.port, last_error(), target.ssh_command);
}

// libssh gets no name and no files: the config is resolved, and the host key is checked, outside it.
void SshConnection::configure(const SshTarget& target, const std::string& host_key_algorithms) {
  const bool read_config = false;
  set_option(session(), SSH_OPTIONS_PROCESS_CONFIG, &read_config);
  set_option(session(), SSH_OPTIONS_HOST, "host.invalid");
  set_option(session(), SSH_OPTIONS_KNOWNHOSTS, "/dev/null");
  set_option(session(), SSH_OPTIONS_GLOBAL_KNOWNHOSTS, "/dev/null");
  set_option(session(), SSH_OPTIONS_FD, &lent_socket_);
  set_option(session(), SSH_OPTIONS_USER, target.user.c_str());
  set_option(session(), SSH_OPTIONS_HOSTKEYS, host_key_algorithms.c_str());
  set_option(session(), SSH_OPTIONS_CIPHERS_C_S, kCiphers);
  set_option(session(), SSH_OPTIONS_CIPHERS_S_C, kCiphers);
  set_timeout(session(), target.connect_timeout);
}

SshConnection::~SshConnection() {
  ssh_set_blocking(session(), 0);
  if (ssh_is_connected(session()) != 0) ssh_disconnect(session());
  session_.reset();
  // Whether libssh closes a socket that it was given depends on its version, and on how the session ended.
  if (is_still_copy_of(socket_.get(), lent_socket_)) ::close(lent_socket_);
}

KeyHandle SshConnection::host_key() const {
  ssh_key key = nullptr;
  if (ssh_get_server_publickey(session(), &key) != SSH_OK) {
    throw environment_error("The host sent no key: {}.", last_error());
  }
  return KeyHandle(key);
}

std::string SshConnection::last_error() const {
  const std::string message = replace_all(ssh_get_error(session()), " to host.invalid", "");
  return message.empty() ? "no answer" : message;
}

ShutDownOnCancel::ShutDownOnCancel(int socket, const Cancellation& cancel)
    : on_stop_(cancel.token(), [socket] { ::shutdown(socket, SHUT_RDWR); }) {}

}  // namespace lockstep
