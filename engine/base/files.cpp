#include "engine/base/files.h"

#include <array>
#include <atomic>
#include <cstdlib>

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/unique_fd.h"
#include "engine/base/units.h"

namespace lockstep {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path, size_t limit_bytes) {
  const auto refusal = [&](const std::string& cause) {
    return bad_input("Cannot read {}: {}.", path.empty() ? "a file with no name" : fs::absolute(path).string(), cause);
  };
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw refusal(std::generic_category().message(errno));
  const auto require_within_limit = [&](size_t bytes) {
    if (bytes <= limit_bytes) return;
    throw refusal("it is longer than the limit of " + format_bytes(static_cast<int64_t>(limit_bytes)));
  };
  std::string content;
  if (struct stat status{}; ::fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode)) {
    require_within_limit(status.st_size);
    content.reserve(status.st_size);
  }
  std::array<char, 65536> chunk{};
  while (const ssize_t count = ::read(file.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw refusal(std::generic_category().message(errno));
    require_within_limit(content.size() + count);
    content.append(chunk.data(), count);
  }
  return content;
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

void write_file_atomically(const fs::path& path, std::string_view content) {
  static std::atomic<int> serial = 0;
  std::error_code unresolved;
  // Renaming would put a file in the place of a device or a pipe.
  if (fs::is_other(fs::status(path, unresolved))) {
    const UniqueFd stream(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
    if (!stream || !write_all(stream.get(), content)) throw system_error("Cannot write {}", path.string());
    return;
  }
  fs::path target = fs::canonical(path, unresolved);
  if (unresolved) target = path;
  const std::string draft = fmt::format("{}.{}-{}.tmp", target.string(), ::getpid(), serial++);

  const UniqueFd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) throw system_error("Cannot write {}", path.string());
  struct stat old{};
  if (::stat(target.c_str(), &old) == 0) ::fchmod(file.get(), old.st_mode & 07777);
  if (!write_all(file.get(), content) || ::fsync(file.get()) != 0 || ::rename(draft.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    ::unlink(draft.c_str());
    errno = cause;
    throw system_error("Cannot write {}", path.string());
  }
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path home_folder() {
  if (const auto home = environment_variable("HOME")) return *home;
  if (const passwd* user = ::getpwuid(::getuid())) return user->pw_dir;
  throw environment_error("Cannot find the home folder: set HOME.");
}

fs::path cache_home() {
  if (const auto cache = environment_variable("XDG_CACHE_HOME")) return *cache;
  return home_folder() / ".cache";
}

}  // namespace lockstep
