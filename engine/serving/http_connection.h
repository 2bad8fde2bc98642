#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include <httplib.h>

#include "engine/base/unique_fd.h"
#include "engine/serving/http_server.h"

namespace lockstep {

/// A stream whose reads and writes do their own waiting. Each version of cpp-httplib asks only some of these questions,
/// so none is marked as an override.
class SelfWaitingStream : public httplib::Stream {
 public:
  // NOLINTBEGIN(modernize-use-override)
  virtual bool is_readable() const { return true; }
  virtual bool is_writable() const { return true; }
  virtual bool wait_readable() const { return true; }
  virtual bool wait_writable() const { return true; }
  virtual time_t duration() const { return 0; }
  // NOLINTEND(modernize-use-override)
};

/// A client's socket as cpp-httplib reads and writes it. Unlike the library's own stream, it bounds the time and the
/// bytes that a request may take, and tells when the client has gone.
class HttpConnection final : public SelfWaitingStream {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr size_t kMaxHeadBytes = size_t{64} << 10;

  /// `socket` does not block. Once `closing` is set, nothing more is read, and a write that would wait fails.
  HttpConnection(UniqueFd socket, const HttpPatience& patience, const std::atomic<bool>& closing);

  /// The head has been read.
  void expect_body(size_t max_bytes);

  bool client_left() const;

  /// Why a read of the head or the body has failed, if it was for either limit.
  bool is_out_of_time() const { return Clock::now() >= read_deadline_; }
  bool is_out_of_bytes() const { return readable_bytes_ == 0; }

  /// Ends the response. Closing a socket with unread bytes could destroy the response on its way, so this discards what
  /// the client still sends, for a bounded time.
  void finish();

  ssize_t read(char* bytes, size_t size) override;
  ssize_t write(const char* bytes, size_t size) override;
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return socket_.get(); }

 private:
  bool wait_for(short events, Clock::time_point deadline) const;
  ssize_t receive();

  UniqueFd socket_;
  HttpPatience patience_;
  const std::atomic<bool>& closing_;
  Clock::time_point read_deadline_;
  size_t readable_bytes_;
  std::string received_;
  size_t taken_ = 0;
};

}  // namespace lockstep
