#include "engine/inference/hub/hub_cache.h"

#include <algorithm>
#include <cerrno>
#include <functional>
#include <set>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/os/files.h"
#include "engine/os/unique_fd.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";
constexpr size_t kMaxReferenceBytes = 4096;

std::string folder_name(std::string model) {
  if (const size_t slash = model.find('/'); slash != std::string::npos) model.replace(slash, 1, "--");
  return std::string(kFolderPrefix) + model;
}

bool is_file(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent);
}

}  // namespace

HubCache::HubCache(const fs::path& root, const std::string& model)
    : folder_(root / folder_name(model)), locks_(root / ".locks" / folder_name(model)) {}

bool HubCache::is_read_only() const {
  return ::faccessat(AT_FDCWD, folder_.c_str(), W_OK, AT_EACCESS) != 0 && errno != ENOENT;
}

std::optional<std::string> HubCache::main_commit() const {
  const fs::path reference = folder_ / "refs/main";
  if (!is_file(reference)) return std::nullopt;
  const std::string text = read_file(reference, kMaxReferenceBytes);
  return text.substr(0, text.find_first_of(" \r\n"));
}

void HubCache::set_main_commit(const std::string& commit) const {
  if (main_commit() == commit || is_read_only()) return;
  fs::create_directories(folder_ / "refs");
  write_file_atomically(folder_ / "refs/main", commit);
}

std::vector<std::string> HubCache::commits() const {
  std::vector<std::pair<fs::file_time_type, std::string>> dated;
  if (const auto main = main_commit()) dated.emplace_back(fs::file_time_type::max(), *main);
  std::error_code absent;
  for (const fs::path& folder : {snapshot(""), saved_headers("")}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
      dated.emplace_back(entry.last_write_time(absent), entry.path().filename());
    }
  }
  std::ranges::sort(dated, std::greater());
  std::vector<std::string> commits;
  for (const auto& [time, commit] : dated) {
    if (std::ranges::count(commits, commit) == 0) commits.push_back(commit);
  }
  return commits;
}

bool HubCache::holds(const std::string& commit, const std::string& file) const {
  return is_file(snapshot(commit) / file);
}

bool HubCache::rules_out(const std::string& commit, const std::string& file) const {
  return is_file(folder_ / ".no_exist" / commit / file);
}

void HubCache::rule_out(const std::string& commit, const std::string& file) const {
  // The note only saves a request, so a cache that is read-only does without.
  const fs::path note = folder_ / ".no_exist" / commit / file;
  std::error_code ignored;
  fs::create_directories(note.parent_path(), ignored);
  const UniqueFd created(::open(note.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
}

int64_t HubCache::bytes_present(const HubFile& file) const {
  int64_t most = 0;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "blobs", absent)) {
    if (entry.path().filename().string().starts_with(file.etag)) most = std::max(most, size_on_disk(entry));
  }
  return std::min(most, file.size_bytes);
}

void HubCache::publish(const HubFile& file) const {
  const fs::path link = snapshot(file.commit) / file.name;
  fs::create_directories(link.parent_path());
  if (is_file(link)) return;
  fs::remove(link);  // A link whose blob has been deleted.
  std::error_code failure;
  fs::create_symlink(blob(file).lexically_relative(link.parent_path()), link, failure);
  // Where the file system has no links, the snapshot holds the file itself.
  if (failure && failure != std::errc::file_exists) fs::rename(blob(file), link);
}

std::vector<std::string> cached_model_names(const fs::path& root) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(root, absent)) {
    std::string name = entry.path().filename();
    if (!name.starts_with(kFolderPrefix) || !is_file(entry.path() / "refs/main")) continue;
    name.erase(0, kFolderPrefix.size());
    if (const size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
    const HubCache cache(root, name);
    std::set<std::string> tags;
    for (const std::string& commit : cache.commits()) {
      for (const std::string& file : gguf::models_among(list_files_below(cache.snapshot(commit)))) tags.insert(file);
    }
    for (const std::string& tag : tags) names.push_back(fmt::format("{}:{}", name, tag));
    if (tags.empty() || cache.holds(cache.main_commit().value_or(""), "config.json")) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

std::string commit_of_snapshot(const fs::path& model) {
  if (!gguf::is_gguf(model)) return model.parent_path().filename() == "snapshots" ? model.filename().string() : "";
  for (fs::path folder = model.parent_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.parent_path().parent_path().filename().native().starts_with(kFolderPrefix)) return folder.filename();
  }
  return "";
}

std::vector<std::string> list_files_below(const fs::path& folder) {
  std::vector<std::string> files;
  std::error_code absent;
  for (fs::recursive_directory_iterator entry(folder, absent), end; entry != end; entry.increment(absent)) {
    if (is_file(entry->path())) files.push_back(entry->path().lexically_relative(folder));
  }
  return files;
}

int64_t size_on_disk(const fs::path& path) {
  std::error_code absent;
  const uintmax_t size = fs::file_size(path, absent);
  return absent ? 0 : static_cast<int64_t>(size);
}

}  // namespace lockstep
