#pragma once

#include <map>
#include <vector>

#include "engine/job/launch/launch.h"

/// The rates of a launch's devices and links, which this computer's cache keeps for a week.
namespace lockstep {

/// Gives the launch's placements what is remembered of them. Returns whether that is all there is to measure.
bool recall_rates(Launch& launch);

/// These give the placements what has been measured, and remember it. The links go by the host that they start at.
void note_link_rates(Launch& launch, const std::map<size_t, LinkRates>& links);
void note_trial_rates(Launch& launch, const JobPlan& trial, const std::map<int, TrialReport>& reports);

/// One for each device that has been measured.
std::vector<HostCheck> describe_rates(Launch& launch);

}  // namespace lockstep
