#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

/// The descriptors that `lockstep-node` processes inherit from one another.
inline constexpr int kAgentListenerDescriptor = 3;
inline constexpr int kRankLinkDescriptor = 3;
inline constexpr int kRankRecorderDescriptor = 4;

/// This `lockstep-node`. A bundle that runs through its own loader names it in LOCKSTEP_NODE_PROGRAM, since
/// /proc/self/exe is then the loader.
std::filesystem::path node_program();

/// Starts another `lockstep-node` as this one was started: through LOCKSTEP_NODE_LOADER, if that is set.
std::vector<std::string> node_command(const std::vector<std::string>& arguments);

/// The words of LOCKSTEP_RANK_WRAPPER, which go before a rank's command.
std::vector<std::string> rank_wrapper();

}  // namespace lockstep
