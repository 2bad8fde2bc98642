#include "app/cli/subcommand.h"

namespace lockstep::cli {

std::vector<CommandEntry> detached_commands() { return {}; }

}  // namespace lockstep::cli
