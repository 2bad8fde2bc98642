#include "engine/serving/http_connection.h"

#include <poll.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr size_t kReceiveBytes = size_t{16} << 10;
constexpr auto kLingerTime = 5s;
constexpr int kPollMilliseconds = 200;

}  // namespace

HttpConnection::HttpConnection(UniqueFd socket, const HttpPatience& patience, const std::atomic<bool>& closing)
    : socket_(std::move(socket)),
      patience_(patience),
      closing_(closing),
      read_deadline_(Clock::now() + patience.head),
      readable_bytes_(kMaxHeadBytes) {}

void HttpConnection::expect_body(size_t max_bytes) {
  read_deadline_ = Clock::now() + patience_.body;
  readable_bytes_ = 2 * max_bytes;  // with room for the framing of chunks
}

bool HttpConnection::client_left() const {
  pollfd interest{socket_.get(), POLLRDHUP, 0};
  return ::poll(&interest, 1, 0) > 0;
}

void HttpConnection::finish() {
  ::shutdown(socket_.get(), SHUT_WR);
  read_deadline_ = Clock::now() + kLingerTime;
  while (receive() > 0) continue;
}

bool HttpConnection::wait_for(short events, Clock::time_point deadline) const {
  pollfd interest{socket_.get(), events, 0};
  while (!closing_ && Clock::now() < deadline) {
    if (::poll(&interest, 1, kPollMilliseconds) > 0) return true;
  }
  return false;
}

ssize_t HttpConnection::receive() {
  received_.resize(kReceiveBytes);
  taken_ = 0;
  const ssize_t count =
      wait_for(POLLIN, read_deadline_) ? ::recv(socket_.get(), received_.data(), received_.size(), 0) : -1;
  received_.resize(std::max<ssize_t>(count, 0));
  return count;
}

ssize_t HttpConnection::read(char* bytes, size_t size) {
  if (readable_bytes_ == 0 || (taken_ == received_.size() && receive() <= 0)) return -1;
  const size_t count = received_.copy(bytes, std::min(size, readable_bytes_), taken_);
  taken_ += count;
  readable_bytes_ -= count;
  return static_cast<ssize_t>(count);
}

ssize_t HttpConnection::write(const char* bytes, size_t size) {
  for (size_t sent = 0; sent < size;) {
    const ssize_t count = ::send(socket_.get(), bytes + sent, size - sent, MSG_NOSIGNAL);
    if (count >= 0) {
      sent += count;
    } else if (errno != EAGAIN || !wait_for(POLLOUT, Clock::now() + patience_.reading)) {
      return -1;
    }
  }
  return static_cast<ssize_t>(size);
}

}  // namespace lockstep
