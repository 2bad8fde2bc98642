#include "engine/cluster/agent/survey/model_survey.h"

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "engine/base/hash.h"
#include "engine/base/strings.h"
#include "engine/cluster/agent/survey/vocabulary_check.h"
#include "engine/inference/checkpoint/adapter_files.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/checkpoint/quantised/settings.h"
#include "engine/inference/hub/content_hashes.h"
#include "engine/inference/hub/hub_cache.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/inference/model/description.h"
#include "engine/inference/model/weights/adapter.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxEntries = 5000;

uint64_t stamp_model(const fs::path& folder) {
  return hash_combine(stamp_files(list_text_files(folder)), stamp_files(list_weight_files(folder)));
}

/// Describes weights that are still on the hub. Headers that show a model that cannot run are refused.
void preview_weights(const std::string& name, const HubAccess& hub, ModelFound& model) {
  try {
    const RemoteFiles remote = find_remote_weights(name, model.folder, hub);
    if (remote.empty() && !gguf::is_saved_header(model.folder)) return;
    model.description = describe_model(model.folder, WeightSource::Checkpoint, remote);
    model.is_preview = true;
  } catch (const TokenNeeded&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::BadInput) throw;
    model.formats_failure = to_failure(error);
  }
}

ModelFound find_base_model(const FindModel& wanted, const DownloadObserver& downloading,
                           const DownloadObserver& hashing) {
  const std::string& name = is_model_path(wanted.pinned_folder) ? wanted.pinned_folder : wanted.name;
  const auto locate = [&](ModelParts parts) {
    return canonical_model_path(locate_model(name, parts, downloading, wanted.hub));
  };
  // A config that cannot run is refused before its weights are downloaded.
  ModelFound model{.folder = locate(ModelParts::Config)};
  model.description = describe_model(model.folder, WeightSource::None);
  // The config tells the size of other weights, but only the headers tell that of quantised ones.
  // A repository of GGUF files may have the original's config.json beside them.
  const bool is_local = is_model_path(expand_home(name));
  const bool is_gguf = gguf::is_gguf(model.folder) || (!is_local && ascii_lowercase(name).ends_with("gguf"));
  const bool is_quantised = wanted.weights != WeightNeed::None && (is_gguf || read_quant_settings(model.folder));
  if (is_quantised && !is_local && wanted.weights != WeightNeed::Required) preview_weights(name, wanted.hub, model);
  if (model.is_preview) return model;

  if (wanted.requires_weights()) {
    model.folder = locate(ModelParts::Everything);
    model.stamp = stamp_model(model.folder);
  }
  if (wanted.hash_files) model.text_hashes = hash_files(list_text_files(model.folder), hashing);
  if (wanted.weights == WeightNeed::None) return model;

  try {
    model.description = describe_model(model.folder, WeightSource::Checkpoint);
  } catch (const Error& error) {
    if (wanted.requires_weights()) throw;
    if (is_quantised && !model.formats_failure) model.formats_failure = to_failure(error);
    if (is_local) model.weights_failure = to_failure(error);
    return model;
  }
  if (wanted.hash_files) model.weight_hashes = hash_weights(model.folder, hashing);
  return model;
}

ModelFound find_adapted_model(const FindModel& wanted, const DownloadObserver& downloading,
                              const DownloadObserver& hashing) {
  if (wanted.adapter.empty()) return find_base_model(wanted, downloading, hashing);

  // An adapter that does not fit is refused before the model's weights are downloaded.
  FindModel config_only = wanted;
  config_only.weights = WeightNeed::None;
  config_only.hash_files = false;
  const ModelConfig config = config_of(find_base_model(config_only, downloading, hashing).description);
  const std::string& name = is_model_path(wanted.pinned_adapter_folder) ? wanted.pinned_adapter_folder : wanted.adapter;
  const fs::path folder = fs::canonical(locate_adapter(name, downloading, wanted.hub));
  const uint64_t stamp = stamp_files(list_adapter_files(folder));
  std::vector<AdaptedModule> modules = describe_adapter(folder, config);

  ModelFound model = find_base_model(wanted, downloading, hashing);
  model.adapter_folder = folder;
  model.description.adapted_modules = std::move(modules);
  if (model.stamp) *model.stamp ^= stamp;
  // A host that has yet to download its weights has no hashes to compare.
  if (wanted.hash_files && (!model.weight_hashes.empty() || wanted.weights == WeightNeed::None)) {
    std::ranges::move(hash_files(list_adapter_files(folder), hashing), std::back_inserter(model.weight_hashes));
  }
  return model;
}

/// One with another vocabulary is refused before any weights are downloaded.
ModelFound find_draft_model(const FindModel& wanted, const DownloadObserver& downloading) {
  const ModelParts parts = wanted.requires_weights() ? ModelParts::Text : ModelParts::Config;
  const std::string& name = is_model_path(wanted.pinned_folder) ? wanted.pinned_folder : wanted.name;
  const fs::path model = locate_model(name, parts, downloading, wanted.hub);
  FindModel draft{.name = wanted.draft_model,
                  .weights = wanted.requires_weights() ? WeightNeed::Required : wanted.weights,
                  .hub = wanted.hub};
  draft.hub.commit.clear();
  try {
    check_same_vocabulary(model, locate_model(draft.name, parts, downloading, draft.hub), draft.name);
    return find_base_model(draft, downloading, {});
  } catch (const ModelAbsent& error) {
    throw DraftModelAbsent(static_cast<const Error&>(error));
  } catch (const TokenNeeded&) {
    throw TokenNeeded();  // Its commit would be taken for the model's.
  }
}

}  // namespace

ModelFound find_model(const FindModel& wanted, const DownloadObserver& downloading, const DownloadObserver& hashing) {
  if (wanted.draft_model.empty()) return find_adapted_model(wanted, downloading, hashing);
  const ModelFound draft = find_draft_model(wanted, downloading);
  ModelFound model = find_adapted_model(wanted, downloading, hashing);
  model.draft_folder = draft.folder;
  model.description.draft = {draft.description.config_json, draft.description.untied_head,
                             draft.description.quantised_modules};
  return model;
}

void require_formats(const ModelFound& model) {
  if (!model.formats_failure) return;
  throw Error(model.formats_failure->kind,
              fmt::format("A quantised model is planned from the headers of its weight files, which could not be read. "
                          "{} For an estimate, use --random-weights with --weights int4 or fp8.",
                          model.formats_failure->message));
}

void require_unchanged(const ModelFound& model) {
  const uint64_t of_adapter = model.adapter_folder.empty() ? 0 : stamp_files(list_adapter_files(model.adapter_folder));
  if (!model.stamp || *model.stamp == (stamp_model(model.folder) ^ of_adapter)) return;
  throw environment_error("The model in {}{} changed while it was being loaded. Launch again once it is written.",
                          model.folder, model.adapter_folder.empty() ? "" : " or its adapter");
}

FolderListed list_folder(const std::string& path) {
  fs::path folder = (home_folder() / expand_home(path)).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  FolderListed listed{.path = folder};
  for (const std::string& name : cached_model_names(HubSettings::from_environment().cache)) {
    listed.cached_models.push_back({name, name, true});
  }
  std::error_code failure;
  std::vector<std::string> files;
  for (fs::directory_iterator entry(folder, failure), end; entry != end; entry.increment(failure)) {
    const std::string name = entry->path().filename();
    std::error_code unreadable;
    if (gguf::is_gguf(entry->path())) files.push_back(name);
    if (name.starts_with('.') || !entry->is_directory(unreadable)) continue;
    listed.entries.push_back({name, entry->path(), fs::exists(entry->path() / "config.json", unreadable)});
  }
  for (const std::string& name : gguf::models_among(files)) listed.entries.push_back({name, folder / name, true});
  if (failure) listed.failure = to_failure(bad_input("Cannot list {}: {}.", listed.path, failure.message()));
  std::ranges::sort(listed.entries, {}, &FolderEntry::name);
  listed.entries.resize(std::min(listed.entries.size(), kMaxEntries));
  return listed;
}

}  // namespace lockstep
