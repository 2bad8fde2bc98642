#include "engine/inference/hub/shared_disk.h"

#include <chrono>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kLockPoll = 100ms;
constexpr std::chrono::minutes kLockTimeout = 15min;  // Without any progress by the holder.

}  // namespace

std::optional<int64_t> free_disk_bytes(const fs::path& folder) {
  std::error_code unknown;
  fs::path existing = folder;
  while (!fs::exists(existing, unknown) && existing.has_relative_path()) existing = existing.parent_path();
  const fs::space_info disk = fs::space(existing, unknown);
  if (unknown || disk.capacity == 0) return std::nullopt;
  return static_cast<int64_t>(disk.available);
}

void require_room(const fs::path& folder, int64_t bytes, std::string_view what, std::string_view variable) {
  if (const std::optional<int64_t> free = free_disk_bytes(folder); free && bytes > *free) {
    throw environment_error("{} needs {}, and {} has {} free. Set {} to a folder on a larger disk.", what,
                            format_bytes(bytes), folder.string(), format_bytes(*free), variable);
  }
}

fs::filesystem_error write_failure(const fs::path& path) {
  const std::error_code cause(errno, std::generic_category());
  return {"Cannot write", path, cause};
}

UniqueFd take_lock(const fs::path& path, std::string_view what, const std::function<int64_t()>& watch) {
  fs::create_directories(path.parent_path());
  int64_t seen_bytes = -1;
  Clock::time_point last_change;
  for (;; std::this_thread::sleep_for(kLockPoll)) {
    UniqueFd lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!lock) throw write_failure(path);
    if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
      // huggingface_hub may delete a lock as it lets go, and a deleted one excludes nobody.
      if (struct stat status{}; ::fstat(lock.get(), &status) != 0 || status.st_nlink > 0) return lock;
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      return {};
    }

    const int64_t bytes = watch();
    if (std::exchange(seen_bytes, bytes) != bytes) last_change = Clock::now();
    if (Clock::now() - last_change > kLockTimeout) {
      throw environment_error("Another process holds {} and has fetched nothing of {} for {} minutes.", path.string(),
                              what, kLockTimeout.count());
    }
  }
}

}  // namespace lockstep
