#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/cli/detached/job_search.h"
#include "engine/job/daemon/job_record.h"

/// What `start`, `jobs`, `attach` and `stop` print, as text and as JSON. Scripts rely on the keys: add, but never
/// rename. Text ends with its newline, and JSON is one line without it.
namespace lockstep::cli {

std::string job_text(const PlacedJob& placed);
std::string job_json(const PlacedJob& placed);

/// The job, with its plan and a row for each rank once there are any.
std::string state_text(const PlacedJob& placed, const JobRecord& record);
std::string state_json(const PlacedJob& placed, const JobRecord& record);

std::string jobs_text(const std::vector<JobsFound>& results);
std::string jobs_json(const std::vector<JobsFound>& results);

std::string log_json(const LogLine& line);

/// Without an `end`, the controller gave no report.
std::string stopped_text(const PlacedJob& placed, const std::optional<JobEnded>& end);
std::string stopped_json(const PlacedJob& placed, const std::optional<JobEnded>& end);

}  // namespace lockstep::cli
