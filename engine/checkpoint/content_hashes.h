#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace lockstep {

struct FileHash {
  std::string name;  ///< Within the model's folder.
  uint64_t hash = 0;

  bool operator==(const FileHash&) const = default;
};

/// Hashes each weight file of a model, in order of name, so that hosts can compare their copies. Hashes are kept in
/// the user's cache until a file changes. `proceed` is asked between blocks; if it returns false, this throws.
std::vector<FileHash> hash_weight_files(const std::filesystem::path& folder, const std::function<bool()>& proceed);

}  // namespace lockstep
