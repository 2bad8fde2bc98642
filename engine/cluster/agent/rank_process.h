#pragma once

#include "engine/inference/runtime/rank.h"

namespace lockstep {

/// `lockstep-node rank N`: runs the rank that the agent describes, over the descriptors that it handed down. Returns
/// the exit code, having told the agent of any failure.
int run_rank_process(const RankParts& parts);

}  // namespace lockstep
