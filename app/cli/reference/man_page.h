#pragma once

#include <string>

#include "app/options/command_line.h"

namespace lockstep::cli {

/// Fills @VERSION@ and @REFERENCE@ in `page`, which is roff. The reference has the program's options, or else its
/// commands with theirs. A group of options that several commands share stands once, after them.
std::string man_page(const CommandHelp& program, const std::string& page);

}  // namespace lockstep::cli
