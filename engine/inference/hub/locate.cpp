#include "engine/inference/hub/locate.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <chrono>
#include <climits>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/checkpoint/adapter_files.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/checkpoint/quantised/settings.h"
#include "engine/inference/checkpoint/unsupported.h"
#include "engine/inference/checkpoint/weight_files.h"
#include "engine/inference/hub/download.h"
#include "engine/inference/hub/gguf_choice.h"
#include "engine/inference/hub/remote_file.h"
#include "engine/inference/hub/shared_disk.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr const char* kMainBranch = "main";
constexpr const char* kConfigFile = "config.json";
constexpr std::array kSettingsFiles = {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
                                       "added_tokens.json", "chat_template.jinja"};

/// The first that a model has counts. It is fetched last, so a snapshot that has it has the other text files too.
constexpr std::array kTokenizerFiles = {"tokenizer.json", "tokenizer.model", "vocab.json"};
constexpr const char* kMergesFile = "merges.txt";  // Goes with vocab.json.

constexpr size_t kAnySize = SIZE_MAX;
constexpr std::chrono::milliseconds kReportInterval(50);

bool is_hub_word(std::string_view word) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  return !word.empty() && word.size() <= 96 && std::ranges::all_of(word, allowed) && !word.starts_with('.') &&
         word.find("--") == std::string_view::npos;
}

/// REPOSITORY, or REPOSITORY:TAG.
struct HubName {
  explicit HubName(std::string_view name) : repository(name.substr(0, name.find(':'))) {
    if (repository.size() < name.size()) tag = name.substr(repository.size() + 1);
  }

  std::string repository;
  std::optional<std::string> tag;
};

/// The layout that a Checkpoint would open in the snapshot, or null.
const WeightLayout* cached_layout(const HubCache& cache, const std::string& commit) {
  const auto* layout =
      std::ranges::find_if(kWeightLayouts, [&](const WeightLayout& each) { return cache.holds(commit, each.file); });
  return layout != kWeightLayouts.end() ? layout : nullptr;
}

bool has_weights(const HubCache& cache, const std::string& commit) {
  const WeightLayout* layout = cached_layout(cache, commit);
  if (layout == nullptr || !layout->is_index) return layout != nullptr;
  return std::ranges::all_of(read_shard_index(cache.snapshot(commit) / layout->file),
                             [&](const auto& shard) { return cache.holds(commit, shard.first); });
}

bool has_text(const HubCache& cache, const std::string& commit) {
  return std::ranges::any_of(kTokenizerFiles, [&](const char* file) { return cache.holds(commit, file); }) ||
         std::ranges::all_of(kTokenizerFiles, [&](const char* file) { return cache.rules_out(commit, file); });
}

const char* config_file(ModelParts parts) { return parts == ModelParts::Adapter ? kAdapterConfigFile : kConfigFile; }

/// The snapshot to use without the hub, if it has the parts.
std::optional<fs::path> cached_snapshot(const HubCache& cache, ModelParts parts, const std::string& wanted = {}) {
  const auto commit = wanted.empty() ? cache.main_commit() : wanted;
  if (!commit || !cache.holds(*commit, config_file(parts))) return std::nullopt;
  if (parts == ModelParts::Adapter && !cache.holds(*commit, kAdapterWeightsFile)) return std::nullopt;
  if (parts == ModelParts::Text && !has_text(cache, *commit)) return std::nullopt;
  if (parts == ModelParts::Everything && !has_weights(cache, *commit)) return std::nullopt;
  return cache.snapshot(*commit);
}

/// Brings the snapshot of one commit up to what was asked for. Files that it already has cost no request.
class SnapshotUpdate {
 public:
  SnapshotUpdate(HubClient& hub, const HubCache& cache, const HubFile& config)
      : hub_(hub), cache_(cache), commit_(config.commit) {
    if (!cache_.holds(commit_, config.name)) want(config, kMaxConfigBytes);
    for (const char* file : kQuantSettingsFiles) add(file);
  }

  /// For a snapshot that has its config.
  SnapshotUpdate(HubClient& hub, const HubCache& cache, std::string commit)
      : hub_(hub), cache_(cache), commit_(std::move(commit)) {}

  const std::string& commit() const { return commit_; }
  const std::vector<HubFile>& missing() const { return missing_; }
  bool has_downloads() const { return !missing_.empty(); }

  void add_text() {
    for (const char* file : kSettingsFiles) add(file);
    if (add(kTokenizerFiles[0]) || add(kTokenizerFiles[1])) return;
    add(kMergesFile);
    add(kTokenizerFiles[2]);
  }

  void add_weights(const std::string& model) {
    if (has_weights(cache_, commit_)) return;
    if (hub_.look_up(commit_, kAdapterConfigFile).file) throw adapter_as_model(model);
    const auto* layout = std::ranges::find_if(kWeightLayouts, [&](const WeightLayout& each) {
      return add(each.file, each.is_index ? kMaxModelFileBytes : kAnySize);
    });
    if (layout == kWeightLayouts.end()) {
      refuse_untagged_gguf(hub_, model, commit_);
      throw no_weights(model);
    }
    if (!layout->is_index) return;
    // The index is needed at once, to learn the total.
    if (!cache_.holds(commit_, layout->file)) download_file(hub_, cache_, missing_.back(), [](int64_t) {});
    for (const auto& [shard, tensors] : read_shard_index(cache_.snapshot(commit_) / layout->file)) {
      if (!add(shard, kAnySize)) throw bad_input("The model {} lacks {}, which its index names.", model, shard);
    }
  }

  void add_gguf(const std::string& model, const std::vector<std::string>& files) {
    for (const std::string& file : files) {
      if (!add(file, kAnySize)) throw bad_input("The model {} lacks {}, a file of its split set.", model, file);
    }
  }

  void add_adapter(const std::string& name) {
    for (const auto& [file, limit_bytes] :
         {std::pair(kAdapterConfigFile, kMaxConfigBytes), {kAdapterWeightsFile, kAnySize}}) {
      if (add(file, limit_bytes)) continue;
      throw bad_input("The adapter {} has no {}.", name, file);
    }
  }

  void download(const DownloadObserver& observer) {
    DownloadProgress progress;
    for (const HubFile& file : missing_) progress.total_bytes += file.size_bytes;
    Clock::time_point next_report;
    const auto report = [&] {
      next_report = Clock::now() + kReportInterval;
      if (observer && !observer(progress)) throw environment_error("The download of {} was cancelled.", progress.file);
    };

    for (const HubFile& file : missing_) {
      const int64_t earlier_bytes = progress.done_bytes;
      progress.file = file.name;
      download_file(hub_, cache_, file, [&](int64_t done_bytes) {
        progress.done_bytes = earlier_bytes + done_bytes;
        if (Clock::now() >= next_report) report();
      });
      progress.done_bytes = earlier_bytes + file.size_bytes;
      report();
    }
  }

  /// Refuses before the first byte what would fail hours later.
  void check_room(const fs::path& cache_root) const {
    if (missing_.empty()) return;
    fs::create_directories(cache_root);
    int64_t needed_bytes = 0;
    for (const HubFile& file : missing_) needed_bytes += file.size_bytes - cache_.bytes_present(file);
    require_room(cache_root, needed_bytes, "The download", "HF_HOME");
  }

 private:
  /// Returns whether the model has the file.
  bool add(const std::string& name, size_t limit_bytes = kMaxModelFileBytes) {
    if (cache_.holds(commit_, name)) return true;
    if (cache_.rules_out(commit_, name)) return false;
    HubLookup found = hub_.look_up(commit_, name);
    if (found.certainly_absent) cache_.rule_out(commit_, name);
    if (!found.file) return false;
    found.file->commit = commit_;
    want(*found.file, limit_bytes);
    return true;
  }

  void want(const HubFile& file, size_t limit_bytes) {
    if (std::cmp_greater(file.size_bytes, limit_bytes)) {
      throw bad_input("The model's {} has {}, and the limit is {}.", file.name, format_bytes(file.size_bytes),
                      format_bytes(static_cast<int64_t>(limit_bytes)));
    }
    missing_.push_back(file);
  }

  HubClient& hub_;
  const HubCache& cache_;
  std::string commit_;
  std::vector<HubFile> missing_;
};

HubFile look_up_config(HubClient& hub, const std::string& model, const std::string& revision) {
  const HubLookup found = hub.look_up(revision, kConfigFile);
  if (found.certainly_absent) {
    if (hub.look_up(revision, kAdapterConfigFile).file) throw adapter_as_model(model);
    refuse_untagged_gguf(hub, model, revision);
    throw bad_input("{} has no {} and no GGUF file, so it is not a model that Lockstep reads.", model, kConfigFile);
  }
  if (!found.file) throw hub.unknown_model();
  return *found.file;
}

std::string look_up_adapter_commit(HubClient& hub, const std::string& name) {
  const HubLookup found = hub.look_up(kMainBranch, kAdapterConfigFile);
  if (found.certainly_absent) throw bad_input("{} has no {}, so it is not a PEFT adapter.", name, kAdapterConfigFile);
  if (!found.file) throw hub.unknown_model();
  return found.file->commit;
}

HubSettings settings_for(const HubAccess& access) {
  HubSettings settings = HubSettings::from_environment();
  if (!access.token.empty()) {
    settings.token = access.token;
    settings.token_source = "the launch's HF_TOKEN";
  }
  return settings;
}

fs::path locate_on_hub(const std::string& model, ModelParts parts, const DownloadObserver& observer,
                       const HubAccess& access) {
  const HubSettings settings = settings_for(access);
  const HubName name(model);
  const HubCache cache(settings.cache, name.repository);
  const bool follows_main = access.commit.empty();
  const auto cached = [&] {
    return name.tag ? find_cached_gguf(cache, *name.tag, parts == ModelParts::Everything, access.commit)
                    : cached_snapshot(cache, parts, access.commit);
  };
  if (settings.offline) {
    if (auto snapshot = cached()) return *snapshot;
    throw ModelAbsent(environment_error(
        "The model {} is not a folder here, is not complete in {}, and HF_HUB_OFFLINE forbids a download.", model,
        settings.cache.string()));
  }

  // A newer commit is not wanted, or could not be stored.
  const bool is_final = !follows_main && (name.tag || parts == ModelParts::Config || has_text(cache, access.commit));
  if (auto snapshot = is_final || cache.is_read_only() ? cached() : std::nullopt) return *snapshot;

  const auto hub = std::make_shared<HubClient>(settings, name.repository);
  const auto while_waiting = [&observer, &model] {
    if (!observer || observer({.file = model + ", once the hub allows it"})) return;
    throw environment_error("The download of {} was cancelled.", model);
  };
  // Better than a wait are a cached copy, and a token, whose quota is not that of this address.
  hub->set_retries(!access.token_on_request && !cached(), while_waiting);
  const std::string revision = follows_main ? kMainBranch : access.commit;
  std::optional<SnapshotUpdate> update;
  std::vector<std::string> gguf_files;
  try {
    if (name.tag) {
      const HubListing listing = hub->list_files(revision);
      gguf_files = choose_gguf_files(name.repository, *name.tag, listing.files);
      update.emplace(*hub, cache, listing.commit).add_gguf(name.repository, gguf_files);
    } else if (parts == ModelParts::Adapter) {
      update.emplace(*hub, cache, look_up_adapter_commit(*hub, model)).add_adapter(model);
    } else {
      update.emplace(*hub, cache, look_up_config(*hub, model, revision));
      if (parts != ModelParts::Config) update->add_text();
      if (parts == ModelParts::Everything) update->add_weights(model);
    }
  } catch (const Error& error) {
    const std::optional<fs::path> snapshot = cached();
    const bool is_busy = dynamic_cast<const HubBusy*>(&error) != nullptr;
    const bool was_refused = dynamic_cast<const NetworkError*>(&error) == nullptr && !(is_busy && snapshot);
    if (access.token_on_request && was_refused && (follows_main || !snapshot)) {
      throw TokenNeeded(snapshot ? commit_of_snapshot(*snapshot) : "");
    }
    if (snapshot) return *snapshot;
    if (error.kind() == ErrorKind::BadInput) throw;
    throw ModelAbsent(
        environment_error("The model {} is not a folder here, and cannot be downloaded. {}", model, error.what()));
  }
  if (access.token_on_request && update->has_downloads()) throw TokenNeeded();
  hub->set_retries(true, while_waiting);
  if (name.tag && parts != ModelParts::Everything && update->has_downloads()) {
    return fetch_gguf_headers(hub, cache, gguf_files.front(), update->missing());
  }
  update->check_room(settings.cache);
  update->download(observer);

  // Offline use follows the branch, so it stays with the old weights until the new ones are here.
  const std::string& commit = update->commit();
  if (follows_main && (has_weights(cache, commit) || !cached_snapshot(cache, ModelParts::Everything))) {
    cache.set_main_commit(commit);
  }
  return name.tag ? cache.snapshot(commit) / gguf_files.front() : cache.snapshot(commit);
}

/// The first file of the GGUF model that a path names, as one of its files or as a folder without other weights.
std::optional<fs::path> find_local_gguf(const fs::path& path) {
  if (!gguf::is_gguf(path)) {
    // A converter often leaves its GGUF file beside the original weights.
    const auto is_there = [&](const WeightLayout& layout) { return is_listed(path / layout.file); };
    return std::ranges::any_of(kWeightLayouts, is_there) ? std::nullopt : gguf::find_in_folder(path);
  }
  if (!is_model_path(path)) return std::nullopt;
  // A link that the user names is followed, as one to a folder is.
  const fs::path target = fs::canonical(path);
  return gguf::split_set(gguf::is_gguf(target) && fs::is_symlink(path) ? target : path).front();
}

/// locate_on_hub(), with advice where the cache cannot be written.
fs::path locate_in_cache(const std::string& name, ModelParts parts, const DownloadObserver& observer,
                         const HubAccess& access) {
  try {
    return locate_on_hub(name, parts, observer, access);
  } catch (const fs::filesystem_error& error) {
    const int cause = error.code().value();
    const bool is_full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    throw environment_error("Cannot write {}: {}. {}", error.path1().string(), error.code().message(),
                            is_full ? "Make room and the download resumes, or set HF_HOME to a folder on a larger disk."
                                    : "Set HF_HOME to a folder that you can write.");
  }
}

}  // namespace

bool is_hub_name(std::string_view model) {
  const auto [repository, tag] = HubName(model);
  if (tag ? tag->empty() || tag->size() > NAME_MAX : gguf::is_gguf(repository)) return false;
  const std::string_view name = repository;
  const size_t slash = name.find('/');
  return is_hub_word(name.substr(0, slash)) && (slash == std::string_view::npos || is_hub_word(name.substr(slash + 1)));
}

RemoteFiles find_remote_weights(const std::string& name, const fs::path& snapshot, const HubAccess& access) {
  if (is_model_path(expand_home(name)) || gguf::is_gguf(snapshot)) return {};
  const HubSettings settings = settings_for(access);
  const HubCache cache(settings.cache, name);
  const std::string commit = snapshot.filename();
  if (settings.offline || cache.is_read_only() || has_weights(cache, commit)) return {};
  if (access.token_on_request) throw TokenNeeded();

  const auto hub = std::make_shared<HubClient>(settings, name);
  SnapshotUpdate update(*hub, cache, commit);
  update.add_weights(name);
  RemoteFiles files;
  for (const HubFile& file : update.missing()) {
    if (!cache.holds(commit, file.name)) files.emplace(file.name, remote_file(hub, file));
  }
  return files;
}

std::optional<std::string> find_main_commit(const std::string& model, HubSettings settings) {
  try {
    const HubName name(model);
    HubClient hub(std::move(settings), name.repository);
    hub.set_retries(false);
    return name.tag ? hub.list_files(kMainBranch).commit : look_up_config(hub, model, kMainBranch).commit;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<std::string> text_file_names() {
  std::vector<std::string> names{kConfigFile, kMergesFile};
  names.insert(names.end(), kQuantSettingsFiles.begin(), kQuantSettingsFiles.end());
  names.insert(names.end(), kSettingsFiles.begin(), kSettingsFiles.end());
  names.insert(names.end(), kTokenizerFiles.begin(), kTokenizerFiles.end());
  return names;
}

fs::path locate_model(const std::string& name, ModelParts parts, const DownloadObserver& observer,
                      const HubAccess& access) {
  if (name.empty())
    throw bad_input("No model is named. Give a folder, a .gguf file, or a hub name such as openai-community/gpt2.");
  fs::path folder = expand_home(name);
  if (const std::optional<fs::path> file = find_local_gguf(folder)) {
    if (parts != ModelParts::Everything || !gguf::is_saved_header(*file)) return *file;
    throw bad_input("{} is only the header of a GGUF file, and has no weights.", file->string());
  }
  std::error_code failure;
  const fs::file_status status = fs::status(folder, failure);
  // With a config, planning and made-up weights work whatever else is there.
  if (std::error_code absent; !fs::exists(folder / kConfigFile, absent)) refuse_adapter_folder(folder);
  if (fs::is_directory(status)) return folder;
  if (!is_hub_name(name) || (fs::exists(status) && folder.has_extension())) {
    const std::string cause = fs::exists(status)
                                  ? "it is a file; name the folder that holds config.json, or a .gguf file"
                                  : failure.message();
    const std::string path = fs::absolute(folder).lexically_normal();
    const Error error =
        bad_input("Cannot open the model {} {}: {}.", gguf::is_gguf(folder) ? "file" : "folder", path, cause);
    if (status.type() == fs::file_type::not_found) throw ModelAbsent(error);
    throw Error(error);
  }
  return locate_in_cache(name, parts, observer, access);
}

fs::path locate_adapter(const std::string& name, const DownloadObserver& observer, HubAccess access) {
  fs::path folder = expand_home(name);
  std::error_code failure;
  const fs::file_status status = fs::status(folder, failure);
  if (fs::is_directory(status)) return folder;
  if (fs::exists(status))
    throw bad_input("{} is a file. Give --lora the folder that holds {}.", name, kAdapterConfigFile);
  if (!is_hub_name(name) || HubName(name).tag) {
    throw AdapterAbsent(bad_input("Cannot open the adapter's folder {}: {}.",
                                  fs::absolute(folder).lexically_normal().string(), failure.message()));
  }
  access.commit.clear();
  try {
    return locate_in_cache(name, ModelParts::Adapter, observer, access);
  } catch (const ModelAbsent& error) {
    throw AdapterAbsent(static_cast<const Error&>(error));
  } catch (const TokenNeeded&) {
    throw TokenNeeded();  // Its commit would be taken for the model's.
  }
}

}  // namespace lockstep
