#pragma once

#include <functional>

#include "engine/inference/runtime/rank.h"

namespace lockstep {

/// A rank of a trial: joins its peers without a model, passes known values through every link and checks each one, does
/// its TrialTasks, reports, and waits to be killed. Wrong values are thrown. A hang is for the controller to notice.
void run_trial_rank(const RankSpec& spec, const RankParts& parts, Recorder& recorder, RankLink& link,
                    const std::function<void(const TrialReport&)>& report);

}  // namespace lockstep
