#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include <httplib.h>

#include "engine/base/unique_fd.h"

namespace lockstep {

/// A client's socket as cpp-httplib reads and writes it. Unlike the library's own stream, it bounds the time and the
/// bytes that a request may take, and tells when the client has gone.
class HttpConnection final : public httplib::Stream {
 public:
  using Clock = std::chrono::steady_clock;

  /// `socket` does not block. Once `closing` is set, nothing more is read, and a write that would wait fails.
  HttpConnection(UniqueFd socket, const std::atomic<bool>& closing);

  /// The head has been read.
  void expect_body(size_t max_bytes);

  bool client_left() const;

  /// Ends the response. Closing a socket with unread bytes could destroy the response on its way, so this discards what
  /// the client still sends, for a bounded time.
  void finish();

  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  ssize_t read(char* bytes, size_t size) override;
  ssize_t write(const char* bytes, size_t size) override;
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return socket_.get(); }

 private:
  bool wait_for(short events, Clock::time_point deadline) const;
  ssize_t receive();

  UniqueFd socket_;
  const std::atomic<bool>& closing_;
  Clock::time_point read_deadline_;
  size_t readable_bytes_;
  std::string received_;
  size_t taken_ = 0;
};

}  // namespace lockstep
