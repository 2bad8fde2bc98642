#include "app/cli/commands.h"
#include "engine/job/daemon/gateway.h"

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

std::unique_ptr<Subcommand> controller_command() { return std::make_unique<Gateway>(); }

}  // namespace lockstep::cli
