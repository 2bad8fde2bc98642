#include "app/cli/subcommand.h"

namespace lockstep::cli {

std::vector<CommandEntry> check_commands() { return {}; }

}  // namespace lockstep::cli
