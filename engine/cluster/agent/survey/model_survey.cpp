#include "engine/cluster/agent/survey/model_survey.h"

#include <algorithm>
#include <filesystem>

#include "engine/base/hash.h"
#include "engine/inference/hub/content_hashes.h"
#include "engine/inference/hub/hub_cache.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/inference/model/description.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxEntries = 5000;

uint64_t stamp_model(const fs::path& folder) {
  return hash_combine(stamp_files(list_text_files(folder)), stamp_files(list_weight_files(folder)));
}

}  // namespace

ModelFound find_model(const FindModel& wanted, const DownloadObserver& downloading, const DownloadObserver& hashing) {
  std::error_code absent;
  const std::string& name = fs::is_directory(wanted.pinned_folder, absent) ? wanted.pinned_folder : wanted.name;
  const auto locate = [&](ModelParts parts) {
    return fs::canonical(locate_model(name, parts, downloading, wanted.hub));
  };
  // A config that cannot run, such as a quantised one, is refused before its weights are downloaded.
  ModelFound model{.folder = locate(ModelParts::Config)};
  model.description = describe_model(model.folder, WeightSource::None);
  if (wanted.weights == WeightNeed::Required) {
    model.folder = locate(ModelParts::Everything);
    model.stamp = stamp_model(model.folder);
  }
  if (wanted.hash_files) model.text_hashes = hash_files(list_text_files(model.folder), hashing);
  if (wanted.weights == WeightNeed::None) return model;

  try {
    model.description = describe_model(model.folder, WeightSource::Checkpoint);
  } catch (const Error& error) {
    if (wanted.weights == WeightNeed::Required) throw;
    if (fs::is_directory(expand_home(name), absent)) model.weights_failure = to_failure(error);
    return model;
  }
  if (wanted.hash_files) model.weight_hashes = hash_files(list_weight_files(model.folder), hashing);
  return model;
}

void require_unchanged(const ModelFound& model) {
  if (!model.stamp || *model.stamp == stamp_model(model.folder)) return;
  throw environment_error("The model in {} changed while it was being loaded. Launch again once it is written.",
                          model.folder);
}

FolderListed list_folder(const std::string& path) {
  fs::path folder = (home_folder() / expand_home(path)).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  FolderListed listed{.path = folder};
  for (const std::string& name : cached_model_names(HubSettings::from_environment().cache)) {
    listed.cached_models.push_back({name, name, true});
  }
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure), end; entry != end; entry.increment(failure)) {
    const std::string name = entry->path().filename();
    std::error_code unreadable;
    if (name.starts_with('.') || !entry->is_directory(unreadable)) continue;
    listed.entries.push_back({name, entry->path(), fs::exists(entry->path() / "config.json", unreadable)});
  }
  if (failure) listed.failure = to_failure(bad_input("Cannot list {}: {}.", listed.path, failure.message()));
  std::ranges::sort(listed.entries, {}, &FolderEntry::name);
  listed.entries.resize(std::min(listed.entries.size(), kMaxEntries));
  return listed;
}

}  // namespace lockstep
