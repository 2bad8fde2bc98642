#pragma once

#include "app/cli/subcommand.h"

namespace lockstep::cli {

std::unique_ptr<Subcommand> audit_command();
std::unique_ptr<Subcommand> selftest_command();

}  // namespace lockstep::cli
