#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>

#include <poll.h>

#include "engine/os/unique_fd.h"

namespace lockstep {

/// When to stop waiting. Nothing means never.
using Deadline = std::optional<std::chrono::steady_clock::time_point>;

inline Deadline deadline_in(std::chrono::steady_clock::duration time) {
  return std::chrono::steady_clock::now() + time;
}
inline bool has_passed(const Deadline& deadline) { return deadline && std::chrono::steady_clock::now() >= *deadline; }

/// poll(), carried on through signals. Returns false at the deadline.
bool poll_until(std::span<pollfd> descriptors, const Deadline& deadline);

/// A descriptor that any thread can make readable, to end another's wait.
class WakeFd {
 public:
  WakeFd();

  int descriptor() const { return event_.get(); }
  void ring() const;
  void silence() const;

 private:
  UniqueFd event_;
};

/// A stop token in a form that poll() can wait for.
class Cancellation {
 public:
  explicit Cancellation(std::stop_token token = {});

  const std::stop_token& token() const { return token_; }
  int descriptor() const { return wake_fd_.descriptor(); }

  /// Throws once a stop is requested.
  void check() const;

 private:
  std::stop_token token_;
  WakeFd wake_fd_;
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace lockstep
