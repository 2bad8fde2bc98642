#pragma once

#include <string>
#include <vector>

/// Agents try the ways between their hosts, as ranks will use them.
namespace lockstep {

/// Answered by ProbeListening. The port stays open until an EndProbes.
struct ListenForProbes {
  std::string address;
  std::string token;  ///< Callers without it are hung up on.
};

struct ProbeListening {
  int port = 0;
  std::string failure;
};

struct ProbeTarget {
  std::string address;
  int port = 0;
};

/// Answered by PeersProbed.
struct ProbePeers {
  std::vector<ProbeTarget> peers;
  std::string token;
  bool measure = false;
};

struct ProbeResult {
  std::string failure;  ///< Empty if the peer answered.
  double round_trip_seconds = 0;
  double bytes_per_second = 0;
};

struct PeersProbed {
  std::vector<ProbeResult> results;
};

struct EndProbes {};

}  // namespace lockstep
