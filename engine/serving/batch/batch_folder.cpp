#include "engine/serving/batch/batch_folder.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// What replace_file() names its drafts: "NAME.json.PROCESS-SERIAL.tmp".
constexpr const char* kDraftPattern = "*.json.[1-9]*([0-9])-@(0|[1-9]*([0-9])).tmp";

void remove_drafts(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (::fnmatch(kDraftPattern, entry.path().filename().c_str(), FNM_EXTMATCH) == 0) fs::remove(entry.path(), ignored);
  }
}

}  // namespace

BatchFolder::BatchFolder(fs::path path, fs::perms permissions) : path_(std::move(path)), permissions_(permissions) {
  make_folder(path_, "results");
  lock_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_) throw system_error("Cannot write to {}", path_.string());
  // A file system without locks is no reason to refuse.
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw environment_error("Another batch is writing to {}.", fs::absolute(path_).string());
  }
  remove_drafts(path_);
  remove_drafts(failure_folder());
}

void BatchFolder::make_folder(const fs::path& folder, std::string_view content) const {
  const fs::path named = (folder / "").lexically_normal().parent_path();  // Without a final slash.
  std::error_code reported_below;
  fs::create_directories(named.parent_path(), reported_below);
  ::mkdir(folder.c_str(), static_cast<mode_t>(permissions_));
  make_writable_folder(folder, content);
}

/// As NAME.json, or else NAME.2.json and so on.
void BatchFolder::move_to_replaced(const fs::path& file) {
  const fs::path folder = path_ / "replaced";
  make_folder(folder, "replaced files");
  fs::path target = folder / file.filename();
  std::error_code absent;
  for (int copy = 2; fs::exists(fs::symlink_status(target, absent)); ++copy) {
    target = folder / fmt::format("{}.{}.json", file.stem().string(), copy);
  }
  if (::rename(file.c_str(), target.c_str()) != 0) {
    throw system_error("Cannot move {} to {}", file.string(), folder.string());
  }
  ++replaced_;
}

void BatchFolder::write(const fs::path& file, std::string_view content, fs::perms permissions, Earlier earlier) {
  if (file.parent_path() == failure_folder()) make_folder(failure_folder(), "failure records");
  std::error_code absent;
  const fs::file_status old = fs::symlink_status(file, absent);
  if (fs::is_regular_file(old)) permissions &= old.permissions() | fs::perms::owner_all;

  // The draft comes first, so that a full disk leaves the earlier file where it is.
  replace_file(file, content, permissions, [&](const fs::path& /*draft*/) {
    if (fs::exists(old) && (earlier == Earlier::Keep || !fs::is_regular_file(old))) move_to_replaced(file);
  });
}

}  // namespace lockstep
