#pragma once

#include "engine/diagnosis/audit/audit.h"

namespace lockstep {

/// One job of an audit, from its launch to its end. Ranks have the numbers that this job gave them.
struct Replay {
  std::optional<JobPlan> plan;
  std::optional<std::string> inexact;
  std::vector<StepTraced> traces;
  std::vector<Event> surroundings;  ///< What an incident file would tell of: hosts, the plan and log lines.

  /// Why it did not come to its end, if so.
  bool cancelled = false;
  std::optional<Verdict> verdict;
  std::optional<std::string> incident;  ///< That verdict's file.
  std::optional<Failure> failure;
};

/// With a detailed step, it ends after that step. It also ends at once if unlike devices round differently.
Replay run_replay(const JobOptions& options, std::vector<Request> requests, Tracing tracing, const AuditClient& client);

/// Whether devices of different makes have shown that they round differently. If like ones do, one is at fault.
bool is_incomparable(const Replay& replay);

}  // namespace lockstep
