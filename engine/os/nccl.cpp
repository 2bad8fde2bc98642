#include "engine/os/nccl.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "engine/base/error.h"
#include "engine/base/secrets.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"
#include "engine/os/private_socket.h"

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

void set_nccl_key(const SharedLibrary& nccl, const std::string& key) {
  /// ncclEncryptionConfig_t of 2.32, for a pre-shared key.
  struct Config {
    size_t size = sizeof(Config);
    unsigned magic = 0xCAFEBEEF;
    unsigned version = 23200;
    int mode = 1;
    const char* key = nullptr;
  };
  const Config config{.key = key.c_str()};
  if (nccl.function<int(const Config*)>("ncclSetEncryption")(&config) != 0) {
    throw environment_error("NCCL refuses to encrypt.");
  }
}

bool can_nccl_encrypt(const SharedLibrary& nccl) try {
  ::setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  ::setenv("NCCL_SOCKET_FAMILY", "AF_INET", 1);
  set_nccl_key(nccl, random_token());
  std::array<char, 128> id{};
  return nccl.function<int(char*)>("ncclGetUniqueId")(id.data()) == 0;
} catch (const Error&) {
  return false;
}

}  // namespace lockstep
