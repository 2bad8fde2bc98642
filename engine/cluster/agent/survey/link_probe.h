#pragma once

#include <string>
#include <thread>

#include "engine/cluster/protocol/probe_messages.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

/// Answers other agents' probes on a free port of one address, while it lives.
class ProbeListener {
 public:
  /// Throws if it cannot listen there.
  explicit ProbeListener(const ListenForProbes& request);
  ~ProbeListener();
  ProbeListener(const ProbeListener&) = delete;
  ProbeListener& operator=(const ProbeListener&) = delete;

  int port() const { return port_; }

 private:
  UniqueFd socket_;
  int port_ = 0;
  std::thread thread_;
};

/// Tries all the peers at once. It takes a few seconds if one is out of reach.
PeersProbed probe_peers(const ProbePeers& request);

}  // namespace lockstep
