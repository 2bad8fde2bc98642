#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// The whole file. One that is missing, unreadable or longer than `limit_bytes` is bad input, named by its full path.
std::string read_file(const std::filesystem::path& path, size_t limit_bytes = size_t{256} << 20);

/// Replaces the file in one step, so a reader or a crash sees the old content or the new. An existing file keeps its
/// permissions, and a symbolic link keeps pointing at it.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

/// Writes all of `bytes` to a blocking descriptor. Returns false, with `errno` set, if it cannot.
bool write_all(int fd, std::string_view bytes);

/// The variable's value, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

std::filesystem::path home_folder();

/// $XDG_CACHE_HOME, or ~/.cache.
std::filesystem::path cache_home();

}  // namespace lockstep
