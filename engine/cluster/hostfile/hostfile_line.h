#pragma once

#include <string_view>
#include <vector>

#include "engine/cluster/hostfile/hostfile.h"

namespace lockstep {

struct HostEntry {
  Host host;
  bool excluded = false;  ///< Written as Open MPI's "^host".
};

/// The hosts on one line of significant_text(). A line that cannot be read is bad input, with a suggestion.
std::vector<HostEntry> parse_hostfile_line(std::string_view line);

/// The slots 0 to `count` - 1.
std::vector<int> first_slots(int count);

}  // namespace lockstep
