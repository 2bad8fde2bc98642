#pragma once

#include <thread>

#include "engine/cluster/protocol/probe_messages.h"

namespace lockstep {

/// Answers other agents' probes while it lives, as a rank would listen.
class ProbeListener {
 public:
  /// Throws if it cannot listen there.
  explicit ProbeListener(const ListenForProbes& request);

  int port() const { return port_; }

 private:
  int port_ = 0;
  std::jthread thread_;
};

/// Tries all the peers at once. It takes a few seconds if one is out of reach.
PeersProbed probe_peers(const ProbePeers& request);

}  // namespace lockstep
