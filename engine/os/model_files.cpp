#include "engine/os/model_files.h"

#include <algorithm>
#include <system_error>

#include "engine/base/error.h"
#include "engine/base/lfs.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFollowLinks = "LOCKSTEP_FOLLOW_LINKS";

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

bool is_part_of_cached_model(const fs::path& folder, const char* part) {
  return folder.filename() == part && folder.parent_path().filename().native().starts_with("models--");
}

/// A hub cache has MODEL/blobs/HASH and MODEL/snapshots/COMMIT/FILE, and may share blobs among models in blobs/.
bool is_hub_blob(const fs::path& target, const fs::path& linked_from) {
  if (is_part_of_cached_model(target.parent_path(), "blobs")) return true;
  for (fs::path above = linked_from.parent_path(); above.has_relative_path(); above = above.parent_path()) {
    if (is_part_of_cached_model(above, "snapshots"))
      return lies_in(target, above.parent_path().parent_path() / "blobs");
  }
  return false;
}

}  // namespace

bool is_listed(const fs::path& file) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(file, absent));
}

void check_model_file(const fs::path& file) {
  std::error_code failure;
  const fs::path full = fs::absolute(file, failure);
  const fs::path target = fs::canonical(file, failure);
  if (failure) throw bad_input("Cannot read {}: {}.", full.string(), failure.message());
  const fs::path folder = fs::canonical(full.parent_path(), failure);
  const bool stays = !failure && (lies_in(target, folder) || is_hub_blob(target, folder));
  if (!stays && environment_variable(kFollowLinks) != "1") {
    throw bad_input(
        "{} is a link to {}, outside the model's folder. Put a copy or a hard link in its place, or set {}=1 if you "
        "trust the folder.",
        full.string(), target.string(), kFollowLinks);
  }
  if (!fs::is_regular_file(target, failure))
    throw bad_input("Cannot read {}: it is not a regular file.", full.string());
}

std::string read_model_file(const fs::path& file, size_t limit_bytes) {
  check_model_file(file);
  std::string content = read_file(file, limit_bytes);
  refuse_lfs_pointer(content, file.string());
  return content;
}

}  // namespace lockstep
