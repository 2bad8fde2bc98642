#pragma once

#include <string>
#include <vector>

#include "engine/api/rates.h"
#include "engine/api/topology.h"

/// Agents try the ways between their hosts, as ranks will use them.
namespace lockstep {

/// Answered by ProbeListening. The port stays open until an EndProbes.
struct ListenForProbes {
  LinkAccess access;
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
  std::string key;
  bool measure = false;
};

struct ProbeResult {
  std::string failure;  ///< Empty if the peer answered.
  LinkRates rates;
};

struct PeersProbed {
  std::vector<ProbeResult> results;
};

struct EndProbes {};

}  // namespace lockstep
