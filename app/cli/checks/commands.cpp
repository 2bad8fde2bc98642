#include "app/cli/checks/commands.h"

namespace lockstep::cli {

std::vector<CommandEntry> check_commands() {
  return {{"audit", "Replay a request on other splits, and name a rank that computes wrongly", audit_command()},
          {"selftest", "Check the kernels on this computer's devices", selftest_command()}};
}

}  // namespace lockstep::cli
