#pragma once

#include <functional>
#include <stop_token>
#include <string>

#include "engine/cluster/ssh/libssh_handles.h"
#include "engine/cluster/ssh/ssh_config.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

/// A libssh session over a socket of our own. For one thread at a time.
class SshConnection {
 public:
  SshConnection(const SshTarget& target, const Cancellation& cancel);
  ~SshConnection();
  SshConnection(const SshConnection&) = delete;
  SshConnection& operator=(const SshConnection&) = delete;

  /// False if an SSH server answers, but does not agree with libssh. Anything but such a server is an error.
  [[nodiscard]] bool exchange_keys(const SshTarget& target, const std::string& host_key_algorithms,
                                   const Cancellation& cancel);

  ssh_session session() const { return session_.get(); }
  int socket() const { return socket_.get(); }
  KeyHandle host_key() const;

  /// Why libssh's last call failed.
  std::string last_error() const;

 private:
  void configure(const SshTarget& target, const std::string& host_key_algorithms);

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
