#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "engine/inference/links/tls_link.h"

namespace lockstep {

/// Sends messages in order, and never makes its user wait. A short one leaves at once, from the caller's thread. A long
/// one, or one that finds no room, is left to a thread of its own.
class Outbox {
 public:
  explicit Outbox(TlsLink link) : link_(std::move(link)) {}
  ~Outbox() { link_.shut_down(); }
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;

  /// The bytes must last until they have left, which `owner` may see to. Both calls throw PeerLost once the link is.
  void send(std::span<const std::byte> bytes, std::shared_ptr<const void> owner = nullptr);

  /// Waits until at most so many messages have yet to leave.
  void await_backlog(size_t messages);

 private:
  struct Message {
    std::span<const std::byte> bytes;
    std::shared_ptr<const void> owner;
  };

  void send_backlog(const std::stop_token& stop);

  TlsLink link_;  ///< The thread's, while there is a backlog.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Message> backlog_;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace lockstep
