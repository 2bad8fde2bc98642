#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace lockstep {

/// Writes text from a thread of its own, so that a reader who has stopped reading holds up nobody else. Past
/// `max_backlog_bytes` it drops text, and says how many lines once the reader has caught up.
class BackgroundWriter {
 public:
  /// `write` may wait for ever, and may outlive this.
  BackgroundWriter(std::function<void(std::string_view)> write, size_t max_backlog_bytes);

  /// Abandons what is unwritten.
  ~BackgroundWriter();
  BackgroundWriter(const BackgroundWriter&) = delete;
  BackgroundWriter& operator=(const BackgroundWriter&) = delete;

  void write(std::string_view text);

  /// Waits until all is written, or for `timeout`.
  void flush(std::chrono::milliseconds timeout);

 private:
  struct Backlog;

  std::shared_ptr<Backlog> backlog_;
  size_t max_backlog_bytes_;
};

}  // namespace lockstep
