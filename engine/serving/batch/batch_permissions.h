#pragma once

#include <filesystem>

#include <sys/types.h>

namespace lockstep {

/// Keeps what is written to an output folder from everyone who cannot read the input that it comes from.
class PermissionLimit {
 public:
  /// The folder need not exist yet.
  explicit PermissionLimit(const std::filesystem::path& output);

  /// The most that a file made from `input` may have. The folders around the input count too, unless they also hold
  /// the output.
  std::filesystem::perms of(const std::filesystem::path& input) const;

 private:
  mode_t mode_of(const std::filesystem::path& path) const;

  std::filesystem::path output_;
  gid_t group_;  ///< That new files get there.
};

/// For a folder of files that have these.
std::filesystem::perms folder_permissions(std::filesystem::perms files);

}  // namespace lockstep
