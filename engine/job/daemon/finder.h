#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/job/controller.h"
#include "engine/job/daemon/job_summary.h"

/// Finds and stops jobs whose controllers run in processes of their own. These functions wait.
namespace lockstep {

/// Called on the waiting thread with the events of logins, whose questions it answers to the controller. Without one,
/// unknown host keys and requests for secrets are refused.
using Attendant = std::function<void(const Event&, Controller&)>;

struct JobsFound {
  ControllerPlace place;
  std::vector<JobSummary> jobs;    ///< This user's, oldest first.
  std::optional<Failure> failure;  ///< Why the place could not be asked.
};

/// Asks all places at once, and returns a result for each, in order. A job that two places report is listed at the
/// first. Entries of killed controllers are removed on the way.
std::vector<JobsFound> find_jobs(const std::filesystem::path& node_program, const std::vector<ControllerPlace>& places,
                                 const Attendant& attendant = {}, const std::stop_token& cancel = {});

/// Ends the job and its controller, and returns once they are gone. A controller that is frozen or of another version
/// is ended by its process id, and then there is no report. Throws if the place cannot be reached, or on `cancel`.
std::optional<JobEnded> stop_job(const std::filesystem::path& node_program, const ControllerPlace& place,
                                 const JobSummary& job, const Attendant& attendant = {},
                                 const std::stop_token& cancel = {});

}  // namespace lockstep
