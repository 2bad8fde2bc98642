#pragma once

#include <memory>

#include "app/cli/subcommand.h"

namespace lockstep::cli {

std::unique_ptr<Subcommand> start_command();
std::unique_ptr<Subcommand> jobs_command();
std::unique_ptr<Subcommand> attach_command();
std::unique_ptr<Subcommand> stop_command();

}  // namespace lockstep::cli
