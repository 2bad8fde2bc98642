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

/// Parsing overwrites what the command line gives, and needs no display. `arguments` must outlive it.
CommandLine console_command_line(ConsoleArguments& arguments);

}  // namespace lockstep
