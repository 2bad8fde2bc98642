#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "engine/base/json.h"

namespace lockstep {

inline constexpr size_t kDefaultFileLimitBytes = size_t{256} << 20;

/// The whole file. One that is missing, unreadable or longer than `limit_bytes` is bad input, named by its full path.
std::string read_file(const std::filesystem::path& path, size_t limit_bytes = kDefaultFileLimitBytes);

/// Reads as read_file() does, and parses as parse_json() does.
Json read_json_file(const std::filesystem::path& path, size_t limit_bytes = kDefaultFileLimitBytes);

/// Writes a draft named "PATH.PROCESS-SERIAL.tmp", with at most `permissions`, and renames it over whatever is at
/// `path`. `before_renaming` gets the draft once it is safely on the disk. A failure leaves no draft behind.
void replace_file(const std::filesystem::path& path, std::string_view content, std::filesystem::perms permissions,
                  const std::function<void(const std::filesystem::path& draft)>& before_renaming);

/// Replaces the file in one step, so a reader or a crash sees the old content or the new. An existing file keeps its
/// permissions, and a symbolic link keeps pointing at it.
void write_file_atomically(const std::filesystem::path& path, std::string_view content,
                           std::filesystem::perms if_new = std::filesystem::perms{0666});

/// The same for prompts and answers: a new file is for this user alone, whatever the umask allows.
inline void write_private_file(const std::filesystem::path& path, std::string_view content) {
  write_file_atomically(path, content, std::filesystem::perms{0600});
}

/// Writes all of `bytes`, and waits for room even if another program has left the descriptor non-blocking. Returns
/// false, with `errno` set, if it cannot. A signal handler may call it.
bool write_all(int fd, std::string_view bytes);

/// The variable's value, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

}  // namespace lockstep
