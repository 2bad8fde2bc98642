#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace lockstep::cli {

/// Reads standard input by lines, without ever waiting for long.
class LineReader {
 public:
  /// A line without its ending, if one comes within `patience`. The last one needs no newline.
  std::optional<std::string> next(std::chrono::milliseconds patience);

  bool ended() const { return at_end_ && unread_.empty(); }

 private:
  std::string unread_;
  bool at_end_ = false;
};

}  // namespace lockstep::cli
