#pragma once

#include <filesystem>
#include <optional>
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

/// The `lib` beside the `bin` of node_program(), where the CUDA back ends lie.
std::filesystem::path library_folder();

/// The folder of the node bundle that holds the program, if one does.
std::optional<std::filesystem::path> bundle_folder_of(const std::filesystem::path& program);

/// The first launch of another build removes the bundles that look unused, and a job may run for months. So a thread
/// marks the program's bundle every hour, until this process ends.
void keep_bundle_marked(const std::filesystem::path& program);

/// Starts a program beside node_program(), `lockstep` or `lockstep-node`, as this one was started: through
/// LOCKSTEP_NODE_LOADER, if that is set.
std::vector<std::string> bundled_command(const std::string& program, const std::vector<std::string>& arguments);
std::vector<std::string> node_command(const std::vector<std::string>& arguments);

/// The words of LOCKSTEP_RANK_WRAPPER, which go before a rank's command.
std::vector<std::string> rank_wrapper();

}  // namespace lockstep
