#pragma once

#include <string>

#include "app/options/command_line.h"

/// Scripts that complete a program's commands, options and values.
namespace lockstep::cli {

/// Fills @PROGRAM@, @FUNCTION@, @COMMANDS@ and @CASES@ in `script`.
std::string bash_completion(const CommandHelp& program, const std::string& script);

std::string zsh_completion(const CommandHelp& program);
std::string fish_completion(const CommandHelp& program);

}  // namespace lockstep::cli
