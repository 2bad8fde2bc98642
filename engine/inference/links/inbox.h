#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/inference/links/tls_link.h"

namespace lockstep {

/// Receives the next message on a thread of its own, while its user works with the last.
class Inbox {
 public:
  /// Messages take turns in `buffers`, of which there are at least two. For `spin`, take() polls the link itself, which
  /// spares it the wait for two threads to wake.
  Inbox(TlsLink link, std::vector<std::span<std::byte>> buffers, std::chrono::microseconds spin);
  ~Inbox() { link_.shut_down(); }
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;

  /// Waits for the next message, which is valid until the next call. Throws PeerLost if it can no longer come.
  std::span<const std::byte> take();

 private:
  bool try_receive(size_t number);
  void receive_all(const std::stop_token& stop);

  std::mutex reading_;  ///< Held while a thread reads the link.
  TlsLink link_;
  std::vector<std::span<std::byte>> buffers_;
  std::vector<size_t> sizes_;
  std::chrono::microseconds spin_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::atomic<size_t> received_ = 0;
  size_t taken_ = 0;
  size_t released_ = 0;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace lockstep
