#pragma once

#include <filesystem>
#include <vector>

#include "engine/base/setting.h"

namespace lockstep {

/// The settings that NCCL will go by, each name once: the variables, then NCCL_CONF_FILE or else ~/.nccl.conf, and then
/// the site's file.
std::vector<Setting> read_nccl_settings(const std::filesystem::path& site_file = "/etc/nccl.conf");

}  // namespace lockstep
