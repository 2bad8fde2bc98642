#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include "engine/os/unique_fd.h"

/// For writing large files to a disk that other processes and hosts may be writing too.
namespace lockstep {

/// Of the disk on which `folder` lies, or would lie. Nothing if it does not say.
std::optional<int64_t> free_disk_bytes(const std::filesystem::path& folder);

/// Refuses before the first byte what would fail hours later. `variable` is the one that moves the folder.
void require_room(const std::filesystem::path& folder, int64_t bytes, std::string_view what, std::string_view variable);

/// With the cause in `errno`. It is what making a folder throws too, so that a caller adds its remedy in one place.
std::filesystem::filesystem_error write_failure(const std::filesystem::path& path);

/// Waits for a lock, which ends with the descriptor. Returns none where the file system has no locks. Meanwhile it
/// keeps calling `watch`, which returns how many bytes of `what` the holder has, and may throw to give up.
UniqueFd take_lock(const std::filesystem::path& path, std::string_view what, const std::function<int64_t()>& watch);

}  // namespace lockstep
