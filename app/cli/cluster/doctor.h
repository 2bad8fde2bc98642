#pragma once

#include <memory>

#include "app/cli/subcommand.h"

namespace lockstep::cli {

std::unique_ptr<Subcommand> doctor_command();

}  // namespace lockstep::cli
