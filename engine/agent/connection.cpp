#include "engine/agent/connection.h"

#include <array>
#include <chrono>

#include <fcntl.h>
#include <sys/socket.h>

#include "engine/base/error.h"
#include "engine/base/files.h"

namespace lockstep {
namespace {

constexpr size_t kChunkBytes = size_t{16} << 10;
constexpr size_t kMaxReadBytes = size_t{1} << 20;
constexpr size_t kCongestedBytes = size_t{1} << 20;
constexpr size_t kMaxUnsentBytes = 8 * kMaxFrameBytes;
constexpr std::chrono::seconds kDrainPatience{2};

}  // namespace

StreamEnds make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("Cannot create a socket");
  }
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

StreamEnds make_output_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw system_error("Cannot create a pipe");
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

std::string read_available(UniqueFd& stream) {
  std::string bytes;
  std::array<char, kChunkBytes> chunk{};
  while (stream && bytes.size() < kMaxReadBytes) {
    const ssize_t count = ::read(stream.get(), chunk.data(), chunk.size());
    if (count > 0) {
      bytes.append(chunk.data(), count);
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      break;
    } else {
      stream.reset();
    }
  }
  return bytes;
}

void copy_bytes(int source, int target) {
  std::array<char, 65536> chunk{};
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(source, chunk.data(), chunk.size()));
    if (count <= 0 || !write_all(target, {chunk.data(), static_cast<size_t>(count)})) return;
  }
}

Connection::Connection(UniqueFd socket) : socket_(std::move(socket)) {
  ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
  send(stream_header());
}

pollfd Connection::interest() const {
  return {socket_.get(), static_cast<short>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

void Connection::send(std::string_view frame) {
  if (unsent_.size() > kMaxUnsentBytes) socket_.reset();
  unsent_ += frame;
  flush();
}

bool Connection::congested() const { return unsent_.size() > kCongestedBytes; }

std::vector<std::string> Connection::exchange() {
  flush();
  return reader_.read(read_available(socket_));
}

void Connection::drain() {
  const auto deadline = std::chrono::steady_clock::now() + kDrainPatience;
  while (!unsent_.empty() && std::chrono::steady_clock::now() < deadline) {
    pollfd writable{socket_.get(), POLLOUT, 0};
    ::poll(&writable, 1, 100);
    flush();
  }
}

// A broken socket stays open until it has been read to its end, since the peer's last words matter most.
void Connection::flush() {
  if (unsent_.empty()) return;
  const ssize_t count = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    unsent_.erase(0, count);
  } else if (errno != EAGAIN && errno != EINTR) {
    unsent_.clear();
  }
}

}  // namespace lockstep
