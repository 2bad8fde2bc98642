#include "engine/os/nccl_settings.h"

#include <algorithm>
#include <fstream>

#include "engine/base/secrets.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"

namespace lockstep {

std::vector<Setting> read_nccl_settings(const std::filesystem::path& site_file) {
  std::vector<Setting> settings;
  const auto add = [&](const Setting& setting) {
    const bool is_new = std::ranges::find(settings, setting.name, &Setting::name) == settings.end();
    if (is_new && setting.name.starts_with("NCCL_")) settings.push_back(setting);
  };
  std::ranges::for_each(own_environment(), add);
  const std::filesystem::path user_file = environment_variable("NCCL_CONF_FILE").value_or(home_folder() / ".nccl.conf");
  for (const std::filesystem::path& path : {user_file, site_file}) {
    std::ifstream file(path);
    // As NCCL reads it: nothing is trimmed or unquoted.
    for (std::string line; std::getline(file, line);) {
      if (const size_t at = line.find('='); at != std::string::npos) add({line.substr(0, at), line.substr(at + 1)});
    }
  }
  return settings;
}

}  // namespace lockstep
