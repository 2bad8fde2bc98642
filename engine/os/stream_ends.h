#pragma once

#include <array>

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

/// The two ends of a stream between this process and a child.
struct StreamEnds {
  UniqueFd near;
  UniqueFd far;
};

inline StreamEnds make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("Cannot create a socket");
  }
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

/// The near end reads, and does not block.
inline StreamEnds make_output_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw system_error("Cannot create a pipe");
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

}  // namespace lockstep
