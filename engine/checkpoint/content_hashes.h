#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "engine/checkpoint/locate.h"

namespace lockstep {

struct FileHash {
  std::string name;  ///< Without its folder.
  uint64_t hash = 0;

  bool operator==(const FileHash&) const = default;
};

/// Hashes files, so that hosts can compare their copies. Hashes are kept in the user's cache until a file changes.
/// `observer` hears only of files that have to be read; if it returns false, this throws.
std::vector<FileHash> hash_files(const std::vector<std::filesystem::path>& files, const DownloadObserver& observer);

/// The files that hold a model's tensors, in order of name.
std::vector<std::filesystem::path> list_weight_files(const std::filesystem::path& folder);

}  // namespace lockstep
