#pragma once

#include <optional>

#include <sys/types.h>

namespace lockstep {

/// The user who owns the other end of a TCP connection. Nothing if that end is on another computer, if it has been
/// closed, or if the kernel does not say.
std::optional<uid_t> peer_user(int socket);

}  // namespace lockstep
