#pragma once

#include <span>
#include <string>

#include "engine/diagnosis/audit/comparison.h"
#include "engine/diagnosis/verdicts/verdict.h"

/// What an audit tells the user. `plan` is that of the job's own split.
namespace lockstep {

Verdict verdict_on(const Dispute& dispute, const JobPlan& plan, std::span<const std::string> replays);

/// A replay's own verdict, with the job's numbers for its ranks. `order` has that number for each of the replay's.
Verdict renumbered(Verdict verdict, int replay, std::span<const int> order);

std::string describe_agreement(const JobPlan& plan, size_t steps, bool moved_every_column);
std::string describe_unlike(const JobPlan& plan);

}  // namespace lockstep
