#include "engine/os/file_trust.h"

#include <string_view>
#include <vector>

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "engine/base/error.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// Many distributions give each user a group of that name and no other member, and let it write to every new file.
bool is_private_group(gid_t id) {
  constexpr size_t kEntryBytes = size_t{16} << 10;
  std::vector<char> user_text(kEntryBytes);
  std::vector<char> group_text(kEntryBytes);
  passwd user{};
  group entry{};
  passwd* found_user = nullptr;
  group* found_group = nullptr;
  ::getpwuid_r(::geteuid(), &user, user_text.data(), user_text.size(), &found_user);
  ::getgrgid_r(id, &entry, group_text.data(), group_text.size(), &found_group);
  // System accounts may belong to root's group without being listed in it.
  if (found_user == nullptr || found_group == nullptr || id == 0 || id != user.pw_gid) return false;
  const std::string_view name = user.pw_name;
  for (char** member = entry.gr_mem; *member != nullptr; ++member) {
    if (*member != name) return false;
  }
  return entry.gr_name == name;
}

bool others_can_write(const fs::path& path, const struct stat& status) {
  if (S_ISLNK(status.st_mode)) return false;
  if (S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX) != 0) return false;  // They cannot replace our files.
  if ((status.st_mode & S_IWOTH) != 0) return true;
  if ((status.st_mode & S_IWGRP) == 0) return false;
  // With an access control list, the group's bits stand for everyone whom it names.
  return has_access_control_list(path) || !is_private_group(status.st_gid);
}

/// Of that entry alone.
std::optional<std::string> why_untrusted(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) throw system_error("Cannot examine {}", path.string());
  if (status.st_uid != ::geteuid() && status.st_uid != 0) {
    return fmt::format("{} belongs to another user (uid {})", path.string(), status.st_uid);
  }
  if (!others_can_write(path, status)) return std::nullopt;
  return fmt::format("others can write to {} (chmod go-w stops that)", path.string());
}

}  // namespace

bool has_access_control_list(const fs::path& path) {
  return ::getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
}

std::optional<std::string> why_others_control(fs::path file) {
  constexpr int kMaxLinks = 40;  // As in Linux.
  for (int links = 0; links <= kMaxLinks; ++links) {
    const fs::path folder = fs::canonical(fs::absolute(file).parent_path());
    file = folder / file.filename();
    for (const fs::path& part : {file, folder}) {
      if (std::optional<std::string> reason = why_untrusted(part)) return reason;
    }
    if (!fs::is_symlink(file)) return std::nullopt;
    file = folder / fs::read_symlink(file);
  }
  throw bad_input("{} leads through more than {} symbolic links.", file.string(), kMaxLinks);
}

}  // namespace lockstep
