#pragma once

#include "app/cli/doctor/check_report.h"
#include "app/cli/job_session.h"

namespace lockstep::cli {

/// Adds the checks that run jobs, once the hosts have passed theirs: speed against the plan, the same digest on other
/// splits, and recovery from a stall. Without a model of the user's, they run a small one with random weights.
void check_jobs(SessionOptions options, CheckReport& report);

}  // namespace lockstep::cli
