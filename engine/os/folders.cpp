#include "engine/os/folders.h"

#include <cerrno>
#include <system_error>

#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/files.h"

namespace lockstep {

namespace fs = std::filesystem;

fs::path state_folder() {
  const std::optional<std::string> chosen = environment_variable("XDG_STATE_HOME");
  return (chosen ? fs::path(*chosen) : home_folder() / ".local/state") / "lockstep";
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
