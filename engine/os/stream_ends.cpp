#include "engine/os/stream_ends.h"

#include <array>

#include <fcntl.h>
#include <sys/socket.h>

#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr size_t kChunkBytes = size_t{16} << 10;
constexpr size_t kMaxReadBytes = size_t{1} << 20;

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

}  // namespace lockstep
