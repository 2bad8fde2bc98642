#include "engine/os/files.h"

#include <array>
#include <atomic>
#include <cstdlib>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/os/unique_fd.h"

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

Json read_json_file(const fs::path& path, size_t limit_bytes) {
  return parse_json(read_file(path, limit_bytes), path.string());
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR && errno != EAGAIN) return false;
    if (count > 0) bytes.remove_prefix(count);
    if (pollfd room{fd, POLLOUT, 0}; count < 0) ::poll(&room, 1, -1);
  }
  return true;
}

void replace_file(const fs::path& path, std::string_view content, fs::perms permissions,
                  const std::function<void(const fs::path& draft)>& before_renaming) {
  static std::atomic<int> serial = 0;
  const fs::path draft = fmt::format("{}.{}-{}.tmp", path.string(), ::getpid(), serial++);
  const UniqueFd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, static_cast<mode_t>(permissions)));
  const auto failure = [&] { return system_error("Cannot write {}", path.string()); };
  if (!file) throw failure();
  try {
    if (!write_all(file.get(), content) || ::fsync(file.get()) != 0) throw failure();
    before_renaming(draft);
    if (::rename(draft.c_str(), path.c_str()) != 0) throw failure();
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

void write_file_atomically(const fs::path& path, std::string_view content, fs::perms if_new) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  // Renaming would put a file in the place of a device or a pipe.
  if (fs::is_other(old)) {
    const UniqueFd stream(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
    if (!stream || !write_all(stream.get(), content)) throw system_error("Cannot write {}", path.string());
    return;
  }
  const bool exists = fs::exists(old);
  const fs::path target = exists && fs::is_symlink(path, ignored) ? fs::canonical(path) : path;
  replace_file(target, content, exists ? old.permissions() : if_new, [&](const fs::path& draft) {
    if (exists) fs::permissions(draft, old.permissions(), ignored);  // The umask may have taken some away.
  });
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace lockstep
