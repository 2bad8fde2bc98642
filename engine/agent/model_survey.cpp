#include "engine/agent/model_survey.h"

#include <algorithm>
#include <filesystem>

#include "engine/base/files.h"
#include "engine/checkpoint/hub_cache.h"
#include "engine/checkpoint/hub_settings.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxEntries = 5000;

}  // namespace

ModelFound find_model(const FindModel& wanted, const DownloadObserver& downloading, const DownloadObserver& hashing) {
  // A config that cannot run, such as a quantised one, is refused before its weights are downloaded.
  ModelFound model{.folder = fs::absolute(locate_model(wanted.name, ModelParts::Config, downloading))};
  model.description = describe_model(model.folder, WeightSource::None);
  if (wanted.weights == WeightNeed::None) return model;

  const bool required = wanted.weights == WeightNeed::Required;
  if (required) model.folder = fs::absolute(locate_model(wanted.name, ModelParts::Everything, downloading));
  try {
    model.description = describe_model(model.folder, WeightSource::Checkpoint);
  } catch (const Error& error) {
    if (required) throw;
    if (std::error_code absent; fs::is_directory(expand_home(wanted.name), absent)) {
      model.weights_failure = to_failure(error);
    }
    return model;
  }
  if (wanted.hash_weights) model.weight_hashes = hash_files(list_weight_files(model.folder), hashing);
  return model;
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
