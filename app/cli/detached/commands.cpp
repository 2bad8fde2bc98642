#include "app/cli/subcommand.h"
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

std::vector<CommandEntry> detached_commands() { return {{kGatewayCommand, "", std::make_shared<Gateway>()}}; }

}  // namespace lockstep::cli
