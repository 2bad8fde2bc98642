#include <fmt/format.h>

#include "app/cli/commands.h"
#include "app/cli/detached/job_report.h"
#include "app/cli/detached/until_interrupted.h"
#include "app/cli/terminal/host_dialogue.h"
#include "app/cli/terminal/terminal.h"

namespace lockstep::cli {
namespace {

class Stop final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    options.text("[job]", "ID", "The job, or the beginning of its id (default: the only one)", id_);
    options.flag("--all", "Stop every job that is found", all_);
    search_.declare(options);
    declare_json_flag(options, json_);
  }

  void run() override {
    if (all_ && id_) throw bad_input("Name a job or give --all, not both.");
    if (!all_) return stop(search_.find_one(id_));
    std::vector<JobsFound> results = search_.find();
    int failures = 0;
    for (const JobsFound& found : results) {
      for (const JobSummary& job : found.jobs) {
        try {
          stop({found.place, job});
        } catch (const Error& error) {
          terminal().note(fmt::format("Job {}: {}", job.id, error.what()));
          ++failures;
        }
      }
    }
    require_all_answered(results);
    if (failures > 0) throw environment_error("{} of the jobs may not have ended everywhere.", failures);
  }

 private:
  void stop(const PlacedJob& placed) const {
    std::optional<JobEnded> end;
    if (placed.job.standing != JobStanding::Lost) {
      end = until_interrupted([&](const std::stop_token& cancel) {
        return stop_job(default_node_program(), placed.place, placed.job, attend_to_hosts, cancel);
      });
      terminal().clear_progress();
    }
    terminal().print(json_ ? stopped_json(placed, end) + "\n" : stopped_text(placed, end));
    if (end && !end->unreachable_hosts.empty()) {
      throw environment_error("{} could not be reached. Ranks there stop by themselves within {:g} s.",
                              fmt::join(end->unreachable_hosts, ", "), placed.job.options.reconnect_seconds);
    }
  }

  std::optional<std::string> id_;
  bool all_ = false;
  JobSearch search_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Subcommand> stop_command() { return std::make_unique<Stop>(); }

}  // namespace lockstep::cli
