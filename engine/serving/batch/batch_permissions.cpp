#include "engine/serving/batch/batch_permissions.h"

#include <algorithm>

#include <sys/stat.h>
#include <unistd.h>

#include "engine/os/file_trust.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

gid_t group_of_new_files(fs::path folder) {
  struct stat status{};
  while (::stat(folder.c_str(), &status) != 0 && folder.has_relative_path()) folder = folder.parent_path();
  return (status.st_mode & S_ISGID) != 0 ? status.st_gid : ::getegid();
}

fs::path resolved_path(const fs::path& path) {
  std::error_code unresolved;
  return fs::weakly_canonical(fs::absolute(path), unresolved);
}

}  // namespace

PermissionLimit::PermissionLimit(const fs::path& output)
    : output_(resolved_path(output)), group_(group_of_new_files(output_)) {}

/// As it applies to the members of the output's group, and to the rest.
mode_t PermissionLimit::mode_of(const fs::path& path) const {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return S_IRWXU;
  // With an access control list, the group's bits are those of the most favoured user whom it names.
  if (status.st_gid == group_ && !has_access_control_list(path)) return status.st_mode;
  const mode_t everyone = status.st_mode & (status.st_mode >> 3) & S_IRWXO;
  return (status.st_mode & S_IRWXU) | (everyone << 3) | everyone;
}

fs::perms PermissionLimit::of(const fs::path& input) const {
  mode_t mode = (mode_of(input) & DEFFILEMODE) | S_IRUSR;
  const auto holds_output = [&](const fs::path& folder) {
    return std::ranges::mismatch(folder, output_).in1 == folder.end();
  };
  for (fs::path folder = resolved_path(input).parent_path(); folder.has_relative_path() && !holds_output(folder);
       folder = folder.parent_path()) {
    const mode_t entry = mode_of(folder);
    if ((entry & S_IXGRP) == 0) mode &= ~S_IRWXG;
    if ((entry & S_IXOTH) == 0) mode &= ~S_IRWXO;
  }
  return static_cast<fs::perms>(mode);
}

fs::perms folder_permissions(fs::perms files) {
  fs::perms folder = files | fs::perms::owner_all;
  if ((files & fs::perms::group_read) != fs::perms::none) folder |= fs::perms::group_exec;
  if ((files & fs::perms::others_read) != fs::perms::none) folder |= fs::perms::others_exec;
  return folder;
}

}  // namespace lockstep
