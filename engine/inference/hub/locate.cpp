#include "engine/inference/hub/locate.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <chrono>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/checkpoint/unsupported.h"
#include "engine/inference/checkpoint/weight_files.h"
#include "engine/inference/hub/download.h"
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

/// The snapshot to use without the hub, if it has the parts.
std::optional<fs::path> cached_snapshot(const HubCache& cache, ModelParts parts, const std::string& wanted = {}) {
  const auto commit = wanted.empty() ? cache.main_commit() : wanted;
  if (!commit || !cache.holds(*commit, kConfigFile)) return std::nullopt;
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
  }

  const std::string& commit() const { return commit_; }
  bool has_downloads() const { return !missing_.empty(); }

  void add_text() {
    for (const char* file : kSettingsFiles) add(file);
    if (add(kTokenizerFiles[0]) || add(kTokenizerFiles[1])) return;
    add(kMergesFile);
    add(kTokenizerFiles[2]);
  }

  void add_weights(const std::string& model) {
    if (has_weights(cache_, commit_)) return;
    refuse_marked_model(model, [&](const std::string& file) { return hub_.look_up(commit_, file).file.has_value(); });
    const auto* layout = std::ranges::find_if(kWeightLayouts, [&](const WeightLayout& each) {
      return add(each.file, each.is_index ? kMaxModelFileBytes : kAnySize);
    });
    if (layout == kWeightLayouts.end()) throw no_weights(model);
    if (!layout->is_index) return;
    // The index is needed at once, to learn the total.
    if (!cache_.holds(commit_, layout->file)) download_file(hub_, cache_, missing_.back(), [](int64_t) {});
    for (const auto& [shard, tensors] : read_shard_index(cache_.snapshot(commit_) / layout->file)) {
      if (!add(shard, kAnySize)) throw bad_input("The model {} lacks {}, which its index names.", model, shard);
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
    refuse_marked_model(model, [&](const std::string& file) { return hub.look_up(revision, file).file.has_value(); });
    throw bad_input("{} has no {}, so it is not a transformers model. If it holds GGUF files, use their original.",
                    model, kConfigFile);
  }
  if (!found.file) throw hub.unknown_model();
  return *found.file;
}

fs::path locate_on_hub(const std::string& model, ModelParts parts, const DownloadObserver& observer,
                       const HubAccess& access) {
  HubSettings settings = HubSettings::from_environment();
  if (!access.token.empty()) settings.token = access.token;
  const HubCache cache(settings.cache, model);
  const bool follows_main = access.commit.empty();
  const auto cached = [&] { return cached_snapshot(cache, parts, access.commit); };
  if (settings.offline) {
    if (auto snapshot = cached()) return *snapshot;
    throw ModelAbsent(environment_error(
        "The model {} is not a folder here, is not complete in {}, and HF_HUB_OFFLINE forbids a download.", model,
        settings.cache.string()));
  }

  // A newer commit is not wanted, or could not be stored.
  const bool is_final = !follows_main && (parts == ModelParts::Config || has_text(cache, access.commit));
  if (auto snapshot = is_final || cache.is_read_only() ? cached() : std::nullopt) return *snapshot;

  HubClient hub(settings, model);
  std::optional<SnapshotUpdate> update;
  try {
    update.emplace(hub, cache, look_up_config(hub, model, follows_main ? kMainBranch : access.commit));
    if (parts != ModelParts::Config) update->add_text();
    if (parts == ModelParts::Everything) update->add_weights(model);
  } catch (const Error& error) {
    const std::optional<fs::path> snapshot = cached();
    const bool was_refused = dynamic_cast<const NetworkError*>(&error) == nullptr;
    if (access.token_on_request && was_refused && (follows_main || !snapshot)) {
      throw TokenNeeded(snapshot ? snapshot->filename().string() : "");
    }
    if (snapshot) return *snapshot;
    if (error.kind() == ErrorKind::BadInput) throw;
    throw ModelAbsent(
        environment_error("The model {} is not a folder here, and cannot be downloaded. {}", model, error.what()));
  }
  if (access.token_on_request && update->has_downloads()) throw TokenNeeded();
  update->check_room(settings.cache);
  update->download(observer);

  // Offline use follows the branch, so it stays with the old weights until the new ones are here.
  const std::string& commit = update->commit();
  if (follows_main && (has_weights(cache, commit) || !cached_snapshot(cache, ModelParts::Everything))) {
    cache.set_main_commit(commit);
  }
  return cache.snapshot(commit);
}

}  // namespace

bool is_hub_name(std::string_view name) {
  const size_t slash = name.find('/');
  return is_hub_word(name.substr(0, slash)) && (slash == std::string_view::npos || is_hub_word(name.substr(slash + 1)));
}

std::optional<std::string> find_main_commit(const std::string& model, HubSettings settings) {
  try {
    HubClient hub(std::move(settings), model);
    return look_up_config(hub, model, kMainBranch).commit;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<std::string> text_file_names() {
  std::vector<std::string> names{kConfigFile, kMergesFile};
  names.insert(names.end(), kSettingsFiles.begin(), kSettingsFiles.end());
  names.insert(names.end(), kTokenizerFiles.begin(), kTokenizerFiles.end());
  return names;
}

fs::path locate_model(const std::string& name, ModelParts parts, const DownloadObserver& observer,
                      const HubAccess& access) {
  if (name.empty()) throw bad_input("No model is named. Give a folder, or a hub name such as openai-community/gpt2.");
  fs::path folder = expand_home(name);
  std::error_code failure;
  const fs::file_status status = fs::status(folder, failure);
  // With a config, planning and made-up weights work whatever else is there.
  if (std::error_code absent; !fs::exists(folder / kConfigFile, absent)) refuse_unsupported_files(folder);
  if (fs::is_directory(status)) return folder;
  if (!is_hub_name(name) || (fs::exists(status) && folder.has_extension())) {
    const std::string cause =
        fs::exists(status) ? "it is a file; name the folder that holds config.json" : failure.message();
    const std::string path = fs::absolute(folder).lexically_normal();
    const Error error = bad_input("Cannot open the model folder {}: {}.", path, cause);
    if (status.type() == fs::file_type::not_found) throw ModelAbsent(error);
    throw Error(error);
  }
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

}  // namespace lockstep
