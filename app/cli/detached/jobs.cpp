#include "app/cli/commands.h"
#include "app/cli/detached/job_report.h"
#include "app/cli/terminal/terminal.h"

namespace lockstep::cli {
namespace {

class Jobs final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    search_.declare(options);
    declare_json_flag(options, json_);
  }

  void run() override {
    const std::vector<JobsFound> results = search_.find();
    if (results.size() == 1) require_all_answered(results);  // "No jobs" would be more than is known.
    terminal().print(json_ ? jobs_json(results) + "\n" : jobs_text(results));
    require_all_answered(results);
  }

 private:
  JobSearch search_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Subcommand> jobs_command() { return std::make_unique<Jobs>(); }

}  // namespace lockstep::cli
