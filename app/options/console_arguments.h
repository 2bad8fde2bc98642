#pragma once

#include <optional>
#include <string>

#include "app/options/command_line.h"
#include "engine/job/job_options.h"

namespace lockstep {

struct ConsoleArguments {
  JobOptions job;                       ///< The model may be empty.
  bool launch = false;                  ///< Start at once.
  std::optional<std::string> prompt;    ///< Send once ready.
  std::optional<std::string> incident;  ///< A file to open.
};

/// `arguments` must outlive it.
CommandLine console_command_line(ConsoleArguments& arguments);

/// Overwrites what the command line gives. Returns an exit code if the program is to end here, having printed its
/// help, its version or what is wrong. It needs no display.
std::optional<int> parse_console_arguments(int argc, const char* const* argv, ConsoleArguments& arguments);

}  // namespace lockstep
