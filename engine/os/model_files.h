#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

/// The files of a model's folder, which may have come from anyone.
namespace lockstep {

/// For config.json and generation_config.json.
inline constexpr size_t kMaxConfigBytes = size_t{4} << 20;

/// For any file but the weights. The largest tokenizers have about 35 MiB.
inline constexpr size_t kMaxModelFileBytes = size_t{128} << 20;

/// True for a broken link too, which must not pass for a file that was left out.
bool is_listed(const std::filesystem::path& file);

/// Refuses, as bad input, anything but a regular file that lies in the folder that lists it, or below. A link may also
/// lead to a blob of a hub cache, or anywhere if LOCKSTEP_FOLLOW_LINKS is 1.
void check_model_file(const std::filesystem::path& file);

/// Checks the file, and reads it. A Git LFS pointer is bad input.
std::string read_model_file(const std::filesystem::path& file, size_t limit_bytes = kMaxModelFileBytes);

}  // namespace lockstep
