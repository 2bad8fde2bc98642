#pragma once

#include <string>

#include "engine/os/unique_fd.h"

namespace lockstep::test {

/// A free port of 127.0.0.1, held for as long as this lives. Unless it listens, it refuses connections.
struct LoopbackPort {
  explicit LoopbackPort(bool listening);

  UniqueFd socket;
  int port = 0;
};

/// No descriptor if nothing listens there.
UniqueFd connect_to_loopback(int port);

/// All that comes until the other side hangs up.
std::string read_to_end(UniqueFd socket);

}  // namespace lockstep::test
