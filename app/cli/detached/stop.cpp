#include <fmt/format.h>

#include "app/cli/commands.h"
#include "app/cli/detached/job_report.h"
#include "app/cli/detached/until_interrupted.h"
#include "app/cli/terminal/host_dialogue.h"
#include "app/cli/terminal/terminal.h"

namespace lockstep::cli {
namespace {

void stop_and_report(const PlacedJob& placed, bool json) {
  std::optional<JobEnded> end;
  if (placed.job.standing != JobStanding::Lost) {
    end = until_interrupted([&](const std::stop_token& cancel) {
      return stop_job(default_node_program(), placed.place, placed.job, attend_to_hosts, cancel);
    });
    terminal().clear_progress();
  }
  terminal().print(json ? stopped_json(placed, end) + "\n" : stopped_text(placed, end));
  if (end && !end->unreachable_hosts.empty()) {
    throw environment_error("{} could not be reached. Ranks there stop by themselves within {:g} s.",
                            fmt::join(end->unreachable_hosts, ", "), placed.job.options.reconnect_seconds);
  }
}

}  // namespace

void stop_command(Subcommand& command) {
  auto& id = command.make<std::optional<std::string>>();
  auto& all = command.make<bool>();
  auto& search = command.make<JobSearch>();
  auto& json = command.make<bool>();
  command.text("[job]", "ID", "The job, or the beginning of its id (default: the only one)", id);
  command.flag("--all", "Stop every job that is found", all);
  search.declare(command);
  declare_json_flag(command, json);

  command.run = [&] {
    if (all && id) throw bad_input("Name a job or give --all, not both.");
    if (!all) return stop_and_report(search.find_one(id), json);
    std::vector<JobsFound> results = search.find();
    int failures = 0;
    for (const JobsFound& found : results) {
      for (const JobSummary& job : found.jobs) {
        try {
          stop_and_report({found.place, job}, json);
        } catch (const Error& error) {
          terminal().note(fmt::format("Job {}: {}", job.id, error.what()));
          ++failures;
        }
      }
    }
    require_all_answered(results);
    if (failures > 0) throw environment_error("{} of the jobs may not have ended everywhere.", failures);
  };
}

}  // namespace lockstep::cli
