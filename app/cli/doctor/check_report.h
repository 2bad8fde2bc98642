#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/job/events.h"

namespace lockstep::cli {

/// All that `doctor` has found.
struct CheckReport {
  std::vector<HostCheck> checks;
  std::vector<HostSurveyed> hosts;
  std::optional<JobPlan> plan;  ///< Of the jobs of --full.

  int64_t failures() const;
};

std::string checks_table(const CheckReport& report);

/// One line. `file` is where the report has been written, if it has.
std::string checks_json(const CheckReport& report, const std::optional<std::filesystem::path>& file);

/// For this user alone, and without the secrets among the variables of this process and of the job's hosts.
void write_report(const CheckReport& report, const JobOptions& job, const std::filesystem::path& file);

}  // namespace lockstep::cli
