#pragma once

#include <filesystem>
#include <optional>

#include "engine/api/device.h"

namespace lockstep::cpu {

/// The RAM that this process can have: the host's, or less if its container or batch job has a limit. Reads /proc and
/// /sys below `root`.
std::optional<DeviceUsage> read_host_memory(const std::filesystem::path& root = "/");

}  // namespace lockstep::cpu
