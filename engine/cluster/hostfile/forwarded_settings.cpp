#include "engine/cluster/hostfile/forwarded_settings.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include <fmt/format.h>

#include "engine/api/cuda_backends.h"
#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/cluster/hostfile/hostfile_text.h"
#include "engine/os/file_trust.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxEnvFileBytes = size_t{64} << 10;
constexpr size_t kMaxVariables = 256;
constexpr std::string_view kExport = "export ";

bool is_portable(std::string_view name) {
  if (name == kCudaBackendVariable) return true;
  if (name.starts_with("NCCL_")) return name != "NCCL_HOSTID" && name != "NCCL_COMM_ID";
  const bool names_a_path = name == "HF_HOME" || name.ends_with("_CACHE") || name.ends_with("_PATH");
  return name.starts_with("HF_") && !names_a_path;
}

bool is_variable_name(std::string_view name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

}  // namespace

Setting parse_setting(std::string_view text) {
  const size_t equals = text.find('=');
  const std::string_view name = trim_blanks(text.substr(0, equals));
  if (equals == std::string_view::npos || !is_variable_name(name)) {
    throw bad_input(
        "A variable needs a name of letters, digits and '_', and then '='. Write one like NCCL_DEBUG=INFO.");
  }
  if (text.find('\0') != std::string_view::npos) throw bad_input("The value of {} holds a null byte.", name);
  return {std::string(name), std::string(text.substr(equals + 1))};
}

std::vector<Setting> portable_settings(std::vector<Setting> environment) {
  std::erase_if(environment, [](const Setting& setting) { return !is_portable(setting.name); });
  return environment;
}

std::vector<Setting> parse_deepspeed_env(std::string_view bytes, std::string_view source) {
  const std::string text = with_lf_endings(decode_text(bytes, source));
  std::vector<Setting> settings;
  int number = 0;
  for (std::string_view line : split_at(text, '\n')) {
    ++number;
    line = trim_blanks(line);
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with(kExport)) line.remove_prefix(kExport.size());
    try {
      if (settings.size() == kMaxVariables) throw bad_input("There are more than {} variables.", kMaxVariables);
      const Setting setting = parse_setting(line);
      settings.push_back(shell_setting(setting.name, trim_blanks(setting.value)));
    } catch (const Error& error) {
      throw bad_input("{}, line {}: {}", source, number, error.what());
    }
  }
  return settings;
}

std::vector<VariableFile> read_deepspeed_env(const std::vector<fs::path>& folders) {
  const std::optional<std::string> named = environment_variable("DS_ENV_FILE");
  std::vector<VariableFile> files;
  for (const fs::path& folder : folders) {
    const fs::path file = folder / named.value_or(".deepspeed_env");
    std::error_code absent;
    if (!fs::is_regular_file(file, absent)) continue;
    if (!files.empty() && fs::equivalent(file, files.back().path, absent)) continue;
    const fs::path full = fs::absolute(file).lexically_normal();
    if (const std::optional<std::string> reason = why_others_control(file)) {
      throw bad_input(
          "{} is refused, since it could make the ranks run anything as you: {}. To go without such files, set "
          "DS_ENV_FILE=/dev/null.",
          full.string(), *reason);
    }
    files.push_back({full, parse_deepspeed_env(read_file(file, kMaxEnvFileBytes), full.native())});
  }
  if (named && files.empty() && named != "/dev/null") {
    throw bad_input("DS_ENV_FILE names {}, and there is no such file in your home or the working folder.", *named);
  }
  return files;
}

std::string describe(const VariableFile& file) {
  std::vector<std::string_view> names;
  for (const Setting& setting : file.settings) {
    if (std::ranges::count(names, setting.name) == 0) names.emplace_back(setting.name);
  }
  if (names.empty()) names.emplace_back("nothing");
  return fmt::format("Using {}, which sets {} for the ranks.", file.path.string(), fmt::join(names, ", "));
}

}  // namespace lockstep
