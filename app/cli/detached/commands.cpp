#include "app/cli/detached/commands.h"

#include "engine/detached/gateway.h"

namespace lockstep::cli {
namespace {

class Gateway final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    options.text("action", "ACTION", "Lockstep runs this command for you", action_);
    options.text("--job", "ID", "The job that it concerns", id_);
  }

  void run() override { run_gateway(action_, id_); }

 private:
  std::string action_;
  std::string id_;
};

}  // namespace

std::vector<CommandEntry> detached_commands() {
  return {{"start", "Start a job that outlives the terminal, here or on a host", start_command()},
          {"jobs", "List such jobs", jobs_command()},
          {"attach", "Show a job's state, follow it, or send it prompts", attach_command()},
          {"stop", "Stop a job", stop_command()},
          {kGatewayCommand, "", std::make_shared<Gateway>()}};
}

}  // namespace lockstep::cli
