#include "engine/os/folders.h"

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include <pwd.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/os/files.h"

namespace lockstep {

namespace fs = std::filesystem;

fs::path home_folder() {
  if (const auto home = environment_variable("HOME")) return *home;
  if (const passwd* user = ::getpwuid(::getuid())) return user->pw_dir;
  throw environment_error("Cannot find the home folder: set HOME.");
}

fs::path user_folder(UserFolder kind) {
  constexpr auto kPlaces = std::to_array<std::pair<const char*, const char*>>({{"XDG_CACHE_HOME", ".cache"},
                                                                               {"XDG_CONFIG_HOME", ".config"},
                                                                               {"XDG_DATA_HOME", ".local/share"},
                                                                               {"XDG_STATE_HOME", ".local/state"}});
  const auto [variable, under_home] = kPlaces.at(static_cast<size_t>(kind));
  const std::optional<std::string> chosen = environment_variable(variable);
  return chosen ? fs::path(*chosen) : home_folder() / under_home;
}

void make_writable_folder(const fs::path& folder, std::string_view content) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && ::access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (!error) return;
  const int cause = error.value();
  const bool is_the_disk = cause == ENOSPC || cause == EDQUOT || cause == EROFS || cause == EIO;
  throw Error(is_the_disk ? ErrorKind::Environment : ErrorKind::BadInput,
              fmt::format("Cannot write {} to {}: {}.", content, fs::absolute(folder).string(), error.message()));
}

}  // namespace lockstep
