#pragma once

#include "engine/inference/runtime/rank.h"

namespace lockstep {

/// A rank of a trial (is_trial): joins its peers without a model, gathers known values, checks every one, publishes
/// the timing, and waits to be killed. Wrong values are thrown. A hang is for the controller to notice.
void run_gather_rank(const RankSpec& spec, const RankParts& parts, Recorder& recorder, RankLink& link);

}  // namespace lockstep
