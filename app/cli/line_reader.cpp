#include "app/cli/line_reader.h"

#include <array>

#include <poll.h>
#include <unistd.h>

#include "engine/base/error.h"

namespace lockstep::cli {

std::optional<std::string> LineReader::next(std::chrono::milliseconds patience) {
  constexpr size_t kMaxLineBytes = size_t{16} << 20;
  pollfd interest{STDIN_FILENO, POLLIN, 0};
  while (!at_end_ && unread_.find('\n') == std::string::npos) {
    if (unread_.size() > kMaxLineBytes) throw bad_input("A line is longer than {} MiB.", kMaxLineBytes >> 20);
    if (::poll(&interest, 1, static_cast<int>(patience.count())) <= 0) return std::nullopt;
    std::array<char, 65536> chunk{};
    const ssize_t count = ::read(STDIN_FILENO, chunk.data(), chunk.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) return std::nullopt;
    if (count < 0) throw system_error("Cannot read standard input");
    at_end_ = count == 0;
    unread_.append(chunk.data(), count);
  }
  if (ended()) return std::nullopt;
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace lockstep::cli
