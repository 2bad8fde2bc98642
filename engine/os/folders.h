#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace lockstep {

std::filesystem::path home_folder();

enum class UserFolder : uint8_t { Cache, Config, Data, State };

/// The XDG base directory of that kind, such as $XDG_CACHE_HOME or else ~/.cache.
std::filesystem::path user_folder(UserFolder kind);

inline std::filesystem::path state_folder() { return user_folder(UserFolder::State) / "lockstep"; }

/// Makes sure of a folder into which `content`, such as "results", can be written. A full or failing disk is an
/// environment error, and any other obstacle is bad input.
void make_writable_folder(const std::filesystem::path& folder, std::string_view content);

}  // namespace lockstep
