#pragma once

#include <memory>
#include <string>

#include "engine/cluster/ssh/libssh_handles.h"
#include "engine/cluster/ssh/ssh_config.h"
#include "engine/os/subprocess.h"

namespace lockstep {

/// A libssh session whose keys have been exchanged, over a socket of our own. For one thread at a time.
class SshConnection {
 public:
  SshConnection(const SshTarget& target, const std::string& host_key_algorithms, const Cancellation& cancel);
  ~SshConnection();
  SshConnection(const SshConnection&) = delete;
  SshConnection& operator=(const SshConnection&) = delete;

  ssh_session session() const { return session_.get(); }
  int socket() const { return socket_.get(); }
  KeyHandle host_key() const;

  /// Why libssh's last call failed.
  std::string last_error() const;

 private:
  void open_socket(const SshTarget& target, const Cancellation& cancel);
  void configure(const SshTarget& target, const std::string& host_key_algorithms);
  std::string explain_failed_handshake(const SshTarget& target);
  void close();

  std::unique_ptr<Subprocess> proxy_;
  UniqueFd socket_;
  int lent_socket_ = -1;  // libssh's duplicate, which it closes whenever it likes.
  SessionHandle session_;
};

/// While it lives, a cancel shuts the socket down, which ends any call that is blocked on it.
class ShutDownOnCancel {
 public:
  ShutDownOnCancel(int socket, const Cancellation& cancel);

 private:
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace lockstep
