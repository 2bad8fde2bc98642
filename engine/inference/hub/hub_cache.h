#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/inference/hub/hub_client.h"

namespace lockstep {

/// One model's folder in the Hugging Face cache, laid out so that huggingface_hub can share it.
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, const std::string& model);

  /// The model has a folder here, which this user cannot change.
  bool is_read_only() const;

  /// The commit that the main branch had when it was last seen.
  std::optional<std::string> main_commit() const;
  void set_main_commit(const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  bool holds(const std::string& commit, const std::string& file) const;

  /// Those that have a snapshot or saved headers: the main branch's, and then the newest first.
  std::vector<std::string> commits() const;

  /// Where the headers of GGUF files are kept whose weights have not been downloaded.
  std::filesystem::path saved_headers(const std::string& commit) const { return folder_ / ".headers" / commit; }

  /// Whether the commit is known to have no such file.
  bool rules_out(const std::string& commit, const std::string& file) const;
  void rule_out(const std::string& commit, const std::string& file) const;

  std::filesystem::path blob(const HubFile& file) const { return folder_ / "blobs" / file.etag; }
  std::filesystem::path lock(const HubFile& file) const { return locks_ / (file.etag + ".lock"); }

  /// How much of the file is here, whole or in any process's unfinished download.
  int64_t bytes_present(const HubFile& file) const;

  /// Makes the file's blob appear in its snapshot.
  void publish(const HubFile& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

/// The names of the models of which the cache has a main branch, in order. A GGUF model's has its tag.
std::vector<std::string> cached_model_names(const std::filesystem::path& root);

/// The commit of a snapshot's folder, or of a GGUF file in the cache. Empty for any other path.
std::string commit_of_snapshot(const std::filesystem::path& model);

/// Relative to the folder, with those in its subfolders.
std::vector<std::string> list_files_below(const std::filesystem::path& folder);

/// Zero if there is no such file.
int64_t size_on_disk(const std::filesystem::path& path);

}  // namespace lockstep
