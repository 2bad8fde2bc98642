#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "engine/base/setting.h"

/// The environment variables that a launch carries to its hosts.
namespace lockstep {

/// Reads "NAME=value". The value is taken as it stands. Anything else is bad input, which never quotes a value.
Setting parse_setting(std::string_view text);

/// The variables among `environment` ("NAME=value", up to a null) that mean the same on another host: NCCL's settings
/// but not its identities, the hub's token, address and switches but not its folders, and the choice of back end.
std::vector<Setting> portable_settings(const char* const* environment);

/// The lines of a `.deepspeed_env`. A bad one is bad input that names `source`.
std::vector<Setting> parse_deepspeed_env(std::string_view bytes, std::string_view source);

/// Those of `.deepspeed_env`, or of the file that DS_ENV_FILE names, in each of the folders. A later one wins.
std::vector<Setting> read_deepspeed_env(const std::vector<std::filesystem::path>& folders);

}  // namespace lockstep
