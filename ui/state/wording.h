#pragma once

#include "ui/state/job/job_state.h"
#include "ui/state/status.h"

// How the window puts a JobState into words. Pure functions.
namespace lockstep::ui {

Status job_status(const JobState& job);
Status host_status(const JobState& job, const HostProgress& host);
Status rank_status(const JobState& job, const RankState& rank);

/// "node-a, driver: what was found. What to do."
QString check_text(const HostCheck& check);

/// Whether it belongs beside the plan: a warning, or the variables that a file sets for the ranks.
bool is_noteworthy(const HostCheck& check);

/// What the user should know of a job that has just become ready.
std::vector<std::string> ready_notes(const JobReady& ready);

/// "bfloat16, int4 weights, fp8 KV cache, LoRA adapter", or as much of that as applies.
std::string describe_formats(const JobPlan& plan);

/// "org/model · 4 ranks on 2 hosts · 2 stages · bfloat16".
QString job_shape(const JobState& job);

/// Why the job cannot take a text now or when it has launched; empty if it can.
QString text_obstacle(const JobState& job);

/// "Step 57 · layer 12, MLP output".
QString position_text(const Record& record);

/// "in all-gather 1,842", or "before" or "after" it.
QString collective_text(const Record& record);

/// How far through the forward pass a site lies, from 0 to `layers` + 2: the embedding, each layer and the logits take
/// one unit each.
double pass_position(const JobPlan& plan, Site site);

/// "Rank 2 has stalled".
QString verdict_title(const Verdict& verdict);

}  // namespace lockstep::ui
