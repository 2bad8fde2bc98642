#include "engine/cluster/ssh/ssh_command.h"

#include <algorithm>
#include <array>
#include <cerrno>

#include <libssh/callbacks.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "engine/base/error.h"

namespace lockstep {
namespace {

constexpr size_t kMaxWriteBytes = size_t{64} << 10;

// libssh hands over what arrives through callbacks, from inside any of its calls. So nothing is ever left in its
// buffers, and it is safe to sleep on the socket.
class SshCommand final : public RunningCommand {
 public:
  explicit SshCommand(std::unique_ptr<SshConnection> connection)
      : connection_(std::move(connection)), channel_(ssh_channel_new(connection_->session())) {
    callbacks_.size = sizeof(callbacks_);
    callbacks_.userdata = this;
    callbacks_.channel_data_function = [](ssh_session, ssh_channel, void* data, uint32_t size, int errors, void* self) {
      CommandOutput& output = static_cast<SshCommand*>(self)->output();
      (errors != 0 ? output.errors : output.out).append(static_cast<const char*>(data), size);
      return static_cast<int>(size);
    };
    callbacks_.channel_exit_status_function = [](ssh_session, ssh_channel, int code, void* self) {
      static_cast<SshCommand*>(self)->exit_ = {code == 0, fmt::format("exited with code {}", code)};
    };
    callbacks_.channel_exit_signal_function = [](ssh_session, ssh_channel, const char* signal, int, const char*,
                                                 const char*, void* self) {
      static_cast<SshCommand*>(self)->exit_ = {false, fmt::format("was ended by SIG{}", signal)};
    };
    callbacks_.channel_close_function = [](ssh_session, ssh_channel, void* self) {
      static_cast<SshCommand*>(self)->end({false, "closed its channel"});
    };
  }

  ~SshCommand() override {
    if (event_) ssh_event_remove_session(event_.get(), session());
    event_.reset();
    connection_.reset();  // Frees the channel, which may still call back.
  }
  SshCommand(const SshCommand&) = delete;
  SshCommand& operator=(const SshCommand&) = delete;

  void start(const std::string& host, const std::string& command, const Cancellation& cancel) {
    const ShutDownOnCancel guard(connection_->socket(), cancel);
    if (channel_ == nullptr || ssh_set_channel_callbacks(channel_, &callbacks_) != SSH_OK ||
        ssh_channel_open_session(channel_) != SSH_OK || ssh_channel_request_exec(channel_, command.c_str()) != SSH_OK) {
      cancel.check();
      throw environment_error("{} allowed the login, but runs no command: {}.", host, connection_->last_error());
    }
    ssh_set_blocking(session(), 0);
    event_.reset(ssh_event_new());
    if (!event_ || ssh_event_add_session(event_.get(), session()) != SSH_OK) {
      throw environment_error("Cannot watch the connection to {}: {}.", host, connection_->last_error());
    }
  }

  size_t write_some(std::string_view bytes) override {
    size_t sent = 0;
    while (sent < bytes.size() && !output().ending) {
      const size_t size = std::min({bytes.size() - sent, size_t{ssh_channel_window_size(channel_)}, kMaxWriteBytes});
      const int count = size > 0 ? ssh_channel_write(channel_, bytes.data() + sent, size) : 0;
      if (count == SSH_ERROR) lose_connection();
      if (count <= 0) break;
      sent += count;
    }
    return sent;
  }

  void end_input() override {
    if (!std::exchange(input_ended_, true) && ssh_channel_send_eof(channel_) == SSH_ERROR) lose_connection();
  }

  bool wait(int interrupt, const Deadline& deadline) override {
    if (ssh_is_connected(session()) == 0) lose_connection();
    if (output().ending) return true;
    const bool flushing = (ssh_get_poll_flags(session()) & SSH_WRITE_PENDING) != 0;
    std::array<pollfd, 2> watched{
        {{connection_->socket(), static_cast<int16_t>(flushing ? POLLIN | POLLOUT : POLLIN)}, {interrupt, POLLIN}}};
    if (!poll_until(watched, deadline)) return false;
    if (watched[0].revents == 0) return true;
    errno = 0;
    if (ssh_event_dopoll(event_.get(), 0) == SSH_ERROR && errno != EINTR) lose_connection();
    // Without a terminal, sshd holds a small write back until the one before is acknowledged.
    const int on = 1;
    ::setsockopt(connection_->socket(), IPPROTO_TCP, TCP_QUICKACK, &on, sizeof(on));
    return true;
  }

 private:
  ssh_session session() const { return connection_->session(); }

  void end(const CommandEnding& unless_it_exited) {
    if (!output().ending) output().ending = exit_.value_or(unless_it_exited);
  }
  void lose_connection() { end({false, "was cut off: the SSH connection was lost", true}); }

  std::unique_ptr<SshConnection> connection_;
  ssh_channel channel_;  // The session's.
  ssh_channel_callbacks_struct callbacks_{};
  LibsshHandle<ssh_event, ssh_event_free> event_;
  std::optional<CommandEnding> exit_;
  bool input_ended_ = false;
};

}  // namespace

std::unique_ptr<RunningCommand> start_ssh_command(std::unique_ptr<SshConnection> connection, const std::string& host,
                                                  const std::string& command, const Cancellation& cancel) {
  auto running = std::make_unique<SshCommand>(std::move(connection));
  running->start(host, command, cancel);
  return running;
}

}  // namespace lockstep
