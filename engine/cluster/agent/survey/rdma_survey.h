#pragma once

#include "engine/cluster/protocol/host_facts.h"

namespace lockstep {

/// Fills in the RDMA ports and the limit on locked memory. It first raises that as far as this process may, for the
/// ranks that it will start.
void survey_rdma(HostFacts& facts);

}  // namespace lockstep
