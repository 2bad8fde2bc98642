#pragma once

#include "ui/models/job_state.h"
#include "ui/models/status.h"

// How the window puts a JobState into words. Pure functions.
namespace lockstep::ui {

Status job_status(const JobState& job);
Status host_status(const JobState& job, const HostProgress& host);
Status rank_status(const JobState& job, const RankState& rank);

/// The collective at which the rank stands, or null before its first step.
const Record* position(const RankState& rank);

/// "Step 57 · layer 12, MLP output".
QString position_text(const Record& record);

/// "in all-gather 1,842", or "before" or "after" it.
QString collective_text(const Record& record);

/// How far through the forward pass a site lies, from 0 to `layers` + 2: the embedding, each layer and the logits take
/// one unit each.
double pass_position(const JobPlan& plan, Site site);

/// "Rank 2 has stalled".
QString verdict_title(const Verdict& verdict);

/// The verdict's statement, advice and evidence.
QString verdict_details(const Verdict& verdict);

/// All of that with the job's shape, to paste into a message.
QString verdict_report(const JobState& job, const Verdict& verdict);

}  // namespace lockstep::ui
