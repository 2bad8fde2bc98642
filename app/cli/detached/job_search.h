#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "app/options/command_line.h"
#include "engine/job/daemon/finder.h"

namespace lockstep::cli {

struct PlacedJob {
  ControllerPlace place;
  JobSummary job;
};

/// Where the user says that controllers are.
struct JobSearch {
  std::optional<std::string> on;
  std::optional<std::filesystem::path> hostfile;
  std::optional<std::filesystem::path> ssh_config;

  void declare(const OptionGroup& options);

  /// The host `on`, as the hostfile describes it if it does; without `on`, this computer.
  ControllerPlace named_place() const;

  /// Asks that place and, without `on`, the hostfile's hosts. Logins have their dialogue at the terminal.
  std::vector<JobsFound> find() const;

  /// The job whose id begins with `id`, or without one the only job that there is. Anything else is thrown.
  PlacedJob find_one(const std::optional<std::string>& id) const;
};

/// Notes why each place could not be asked, and throws if there was any.
void require_all_answered(const std::vector<JobsFound>& results);

}  // namespace lockstep::cli
