#include "app/cli/terminal/line_reader.h"

#include <array>
#include <utility>

#include <poll.h>
#include <unistd.h>

#include "engine/base/error.h"

namespace lockstep::cli {

bool read_more_input(std::string& text) {
  std::array<char, 65536> chunk{};
  pollfd interest{STDIN_FILENO, POLLIN, 0};
  ::poll(&interest, 1, -1);  // Another program may have left it non-blocking.
  const ssize_t count = ::read(STDIN_FILENO, chunk.data(), chunk.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) throw system_error("Cannot read standard input");
  if (count > 0) text.append(chunk.data(), count);
  return count != 0;
}

std::optional<std::string> LineReader::next(std::chrono::milliseconds timeout) {
  pollfd interest{STDIN_FILENO, POLLIN, 0};
  while (!at_end_ && unread_.find('\n', searched_) == std::string::npos) {
    searched_ = unread_.size();
    if (searched_ > kMaxLineBytes) throw bad_input("A line is longer than {} MiB.", kMaxLineBytes >> 20);
    if (::poll(&interest, 1, static_cast<int>(timeout.count())) <= 0) return std::nullopt;
    at_end_ = !read_more_input(unread_);
  }
  if (ended()) return std::nullopt;
  std::string line = unread_.substr(0, unread_.find('\n', std::exchange(searched_, 0)));
  unread_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace lockstep::cli
