#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace lockstep::cli {

/// Standard input to its end, or nothing as soon as it is longer than `max_bytes`.
std::optional<std::string> read_all_input(size_t max_bytes);

/// Reads standard input by lines. On a screen they can be edited, and earlier ones recalled from memory.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = size_t{16} << 20;

  /// `while_waiting` is called before each line, and often while none comes. What it throws abandons the line.
  explicit LineReader(std::function<void()> while_waiting);
  ~LineReader();

  /// A line without its ending, or nothing at the end of the input. The last line needs no newline. Only a user at a
  /// terminal sees the prompt.
  std::optional<std::string> next(const std::string& prompt);

 private:
  class Editor;

  bool read_within(int milliseconds);

  std::function<void()> while_waiting_;
  std::string unread_;
  bool at_end_ = false;
  std::unique_ptr<Editor> editor_;
};

}  // namespace lockstep::cli
