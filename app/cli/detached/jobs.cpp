#include "app/cli/commands.h"
#include "app/cli/detached/job_report.h"
#include "app/cli/terminal/terminal.h"

namespace lockstep::cli {

void jobs_command(Subcommand& command) {
  auto& search = command.make<JobSearch>();
  auto& json = command.make<bool>();
  search.declare(command);
  declare_json_flag(command, json);

  command.run = [&] {
    const std::vector<JobsFound> results = search.find();
    if (results.size() == 1) require_all_answered(results);  // "No jobs" would be more than is known.
    terminal().print(json ? jobs_json(results) + "\n" : jobs_text(results));
    require_all_answered(results);
  };
}

}  // namespace lockstep::cli
