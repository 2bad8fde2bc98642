#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace lockstep {

bool has_access_control_list(const std::filesystem::path& path);

/// Says how a user other than this one and root could decide what `file` holds, if one could: through the file, a
/// symbolic link that leads to it, or the folder of either. Such as "others can write to /data (chmod go-w stops
/// that)".
std::optional<std::string> why_others_control(std::filesystem::path file);

}  // namespace lockstep
