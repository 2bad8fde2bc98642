#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/api/rank_messages.h"

namespace lockstep {

/// What one replay computed. Ranks have the numbers of the job under audit, wherever the replay put them.
struct ReplayTrace {
  int number = 1;
  std::vector<StagePlan> stages;
  std::map<int64_t, std::vector<StepTraced>> steps;  ///< Those that every rank has reported.
};

/// The first place where replays differ. All before it is equal, so the ranks had the same inputs there.
struct Dispute {
  int64_t step = 0;
  Site site;
  TracedPart part = TracedPart::Slice;
  std::vector<int> convicted;  ///< They contradict themselves, or a majority of devices like theirs.
  std::vector<int> involved;   ///< On either side of a difference.
  std::vector<std::string> evidence;
};

/// Whether the two must give the same bits.
bool are_alike(const DeviceInfo& one, const DeviceInfo& other);

/// Nothing if the replays agree in every step that they share. `ranks` are those of the job under audit.
std::optional<Dispute> find_dispute(std::span<const ReplayTrace> replays, std::span<const RankPlan> ranks);

}  // namespace lockstep
