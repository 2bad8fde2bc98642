#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

/// The descriptors that `lockstep-node` processes inherit from one another.
inline constexpr int kAgentListenerDescriptor = 3;
inline constexpr int kRankLinkDescriptor = 3;
inline constexpr int kRankRecorderDescriptor = 4;

/// The `lockstep-node` that is this process, or lies beside it. A bundle names it in LOCKSTEP_NODE_PROGRAM, since
/// /proc/self/exe may be the bundle's own loader.
std::filesystem::path node_program();

/// Starts a program beside node_program(), `lockstep` or `lockstep-node`, as this one was started: through
/// LOCKSTEP_NODE_LOADER, if that is set.
std::vector<std::string> bundled_command(const std::string& program, const std::vector<std::string>& arguments);
std::vector<std::string> node_command(const std::vector<std::string>& arguments);

/// The words of LOCKSTEP_RANK_WRAPPER, which go before a rank's command.
std::vector<std::string> rank_wrapper();

}  // namespace lockstep
