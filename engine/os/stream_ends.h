#pragma once

#include <string>

#include "engine/base/error.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

/// The two ends of a stream between this process and a child.
struct StreamEnds {
  UniqueFd near;
  UniqueFd far;
};

StreamEnds make_socket_pair();

/// The near end reads, and does not block.
StreamEnds make_output_pipe();

/// Takes what a non-blocking stream holds, up to a limit that keeps one peer from starving the others. Closes the
/// stream at its end.
std::string read_available(UniqueFd& stream);

/// Between blocking descriptors, until either ends.
void copy_bytes(int source, int target);

}  // namespace lockstep
