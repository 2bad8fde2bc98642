#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace lockstep::cli {

/// Waits for standard input, and appends what has come. Returns false at its end.
bool read_more_input(std::string& text);

/// Reads standard input by lines, without ever waiting for long.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = size_t{16} << 20;

  /// A line without its ending, if one comes within `timeout`. The last one needs no newline.
  std::optional<std::string> next(std::chrono::milliseconds timeout);

  bool ended() const { return at_end_ && unread_.empty(); }

 private:
  std::string unread_;
  size_t searched_ = 0;  ///< So many of those bytes hold no newline.
  bool at_end_ = false;
};

}  // namespace lockstep::cli
