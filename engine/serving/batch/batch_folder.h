#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "engine/os/unique_fd.h"

namespace lockstep {

/// A folder that one batch has to itself. A file appears there whole or not at all, and destroys no other.
class BatchFolder {
 public:
  /// What becomes of a file that has the name already.
  enum class Earlier : uint8_t {
    Keep,        ///< It is moved to `replaced/`.
    Superseded,  ///< The new file says all that it does.
  };

  /// Creates and locks it, and clears away what a killed run left half written. Folders that are made, now or later,
  /// get at most `permissions`.
  BatchFolder(std::filesystem::path path, std::filesystem::perms permissions);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path failure_folder() const { return path_ / "errors"; }

  /// `file` lies in the folder or in its failure folder. It gets no permission beyond `permissions`, the umask, and
  /// those of the earlier file. A symbolic link in its place is always kept, and never followed.
  void write(const std::filesystem::path& file, std::string_view content, std::filesystem::perms permissions,
             Earlier earlier);

  /// How many files have been moved to `replaced/`.
  int64_t replaced() const { return replaced_; }

 private:
  void make_folder(const std::filesystem::path& folder, std::string_view content) const;
  void move_to_replaced(const std::filesystem::path& file);

  std::filesystem::path path_;
  std::filesystem::perms permissions_;
  UniqueFd lock_;
  int64_t replaced_ = 0;
};

}  // namespace lockstep
