#include "engine/cluster/agent/connection.h"

#include <cerrno>
#include <chrono>
#include <utility>

#include <fcntl.h>
#include <sys/socket.h>

namespace lockstep {
namespace {

constexpr size_t kCongestedBytes = size_t{1} << 20;
constexpr size_t kMaxUnsentBytes = 8 * kMaxFrameBytes;
constexpr std::chrono::seconds kDrainTimeout{2};

}  // namespace

Connection::Connection(UniqueFd socket) : socket_(std::move(socket)) {
  ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
  send(stream_header());
}

pollfd Connection::interest() const {
  return {socket_.get(), static_cast<short>(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

void Connection::send(std::string_view frame) {
  if (outgoing_.size() - sent_bytes_ > kMaxUnsentBytes) socket_.reset();
  outgoing_ += frame;
  flush();
}

bool Connection::congested() const { return outgoing_.size() - sent_bytes_ > kCongestedBytes; }

std::vector<std::string> Connection::exchange() {
  flush();
  return reader_.read(read_available(socket_));
}

void Connection::drain() {
  const auto deadline = std::chrono::steady_clock::now() + kDrainTimeout;
  while (!outgoing_.empty() && std::chrono::steady_clock::now() < deadline) {
    pollfd writable{socket_.get(), POLLOUT, 0};
    ::poll(&writable, 1, 100);
    flush();
  }
}

// A broken socket stays open until it has been read to its end, since the peer's last words matter most.
void Connection::flush() {
  if (outgoing_.empty()) return;
  const ssize_t count = ::send(socket_.get(), &outgoing_[sent_bytes_], outgoing_.size() - sent_bytes_, MSG_NOSIGNAL);
  if (count >= 0) {
    sent_bytes_ += count;
  } else if (errno != EAGAIN && errno != EINTR) {
    sent_bytes_ = outgoing_.size();
  }
  // Dropping what is sent moves the rest, so that waits until it is the smaller part.
  if (2 * sent_bytes_ >= outgoing_.size()) outgoing_.erase(0, std::exchange(sent_bytes_, 0));
}

}  // namespace lockstep
