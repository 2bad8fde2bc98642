#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/setting.h"

/// The environment variables that a launch carries to its hosts.
namespace lockstep {

/// Reads "NAME=value". The value is taken as it stands. Anything else is bad input, which never quotes a value.
Setting parse_setting(std::string_view text);

/// The variables among `environment` that mean the same on another host: NCCL's settings
/// but not its identities, the hub's token, address and switches but not its folders, and the choice of back end.
std::vector<Setting> portable_settings(std::vector<Setting> environment);

/// The lines of a `.deepspeed_env`, which DeepSpeed gives to each host's shell as `export NAME="VALUE"`. A bad one is
/// bad input that names `source`.
std::vector<Setting> parse_deepspeed_env(std::string_view bytes, std::string_view source);

struct VariableFile {
  std::filesystem::path path;  ///< In full.
  std::vector<Setting> settings;
};

/// `.deepspeed_env`, or the file that DS_ENV_FILE names, from each of the folders that has it. A later one wins. Such a
/// file can run any code as the user, so one that another user controls is bad input.
std::vector<VariableFile> read_deepspeed_env(const std::vector<std::filesystem::path>& folders);

/// A note for the user that names the file and its variables, but not their values.
std::string describe(const VariableFile& file);

}  // namespace lockstep
