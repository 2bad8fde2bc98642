#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace lockstep {

/// Tells a checkpoint from one that was saved in the same folder before, by the names, sizes and times of its files.
class ModelStamp {
 public:
  /// `model` is a folder or a GGUF file on this disk.
  explicit ModelStamp(const std::filesystem::path& model);

  /// With links resolved.
  const std::filesystem::path& folder() const { return folder_; }

  /// Of the files that the model is read from. Logs and the like play no part.
  const std::string& digest() const { return digest_; }

  /// Also true for a digest that covers the folder's other files, as those of Lockstep 0.1.0 do, unless one of these
  /// has changed since.
  bool matches(const std::string& stored) const { return stored == digest_ || wider_digests_.contains(stored); }

 private:
  std::filesystem::path folder_;
  std::string digest_;
  std::set<std::string> wider_digests_;
};

}  // namespace lockstep
