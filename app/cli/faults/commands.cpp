#include "app/cli/subcommand.h"

namespace lockstep::cli {

std::vector<CommandEntry> fault_commands() { return {}; }

}  // namespace lockstep::cli
