#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/api/plan.h"
#include "engine/diagnosis/recorder/rank_status.h"
#include "engine/diagnosis/verdicts/verdict.h"

namespace lockstep {

/// The controller's knowledge of one rank.
struct RankObservation {
  std::optional<RankStatus> status;  ///< The latest; nothing before the first.
  double silence_seconds = 0;        ///< Since its agent was last heard.
  bool link_closed = false;          ///< The channel to its agent has ended.
  std::optional<AgentQuit> agent_quit;
  bool is_local = false;  ///< No network lies between the controller and its agent.
};

/// All that a verdict is found from, besides the plan.
struct JobObservation {
  std::vector<RankObservation> ranks;     ///< One for each rank of the plan.
  bool has_work = false;                  ///< Some request is open.
  std::optional<double> stall_seconds;    ///< The user's limit.
  std::vector<std::string> broken_links;  ///< A sentence for each that a probe has found.
};

/// What is wrong with the job, if anything. A pure function.
std::optional<Verdict> diagnose(const JobPlan& plan, const JobObservation& seen);

/// "The agent on node-b ended its ranks, since it got SIGTERM."
std::string describe_quit(const AgentQuit& quit, const std::string& hosts);

/// Where the NaN or infinity arose that failed a request in `step`. Nothing while the reports that would tell have
/// not arrived.
std::optional<Verdict> diagnose_nonfinite(const JobPlan& plan, const JobObservation& seen, int64_t step);

}  // namespace lockstep
