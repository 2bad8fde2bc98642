#pragma once

#include <filesystem>
#include <string_view>

namespace lockstep {

/// `lockstep` in $XDG_STATE_HOME, or in ~/.local/state.
std::filesystem::path state_folder();

/// Makes sure of a folder into which `content`, such as "results", can be written. A full or failing disk is an
/// environment error, and any other obstacle is bad input.
void make_writable_folder(const std::filesystem::path& folder, std::string_view content);

}  // namespace lockstep
