#pragma once

#include "engine/base/error.h"

namespace lockstep {

/// Thrown when another rank's connection broke. The cause lies there, so this rank stays where it is and waits to be
/// stopped: if it exited too, it would bury the evidence.
class PeerLost : public Error {
 public:
  explicit PeerLost(const std::string& message) : Error(ErrorKind::Fault, message) {}
};

}  // namespace lockstep
