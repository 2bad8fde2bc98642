#include "engine/inference/hub/gguf_choice.h"

#include <algorithm>

#include "engine/base/excerpt.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/gguf/model.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/hub/remote_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

bool is_whole_gguf(const fs::path& first_file) {
  return std::ranges::all_of(gguf::split_set(first_file), is_model_path);
}

/// Saved headers have another extension, which a tag that is a whole file name does not know of.
std::optional<fs::path> find_tagged_in(const fs::path& folder, std::string_view tag) {
  if (tag.ends_with(".gguf")) tag.remove_suffix(std::string_view(".gguf").size());
  const std::vector<std::string> tagged = gguf::models_tagged(gguf::models_among(list_files_below(folder)), tag);
  if (tagged.size() != 1 || !is_whole_gguf(folder / tagged.front())) return std::nullopt;
  return folder / tagged.front();
}

}  // namespace

std::vector<std::string> choose_gguf_files(const std::string& repository, const std::string& tag,
                                           const std::vector<std::string>& files) {
  std::vector<std::string> models = gguf::models_among(files);
  std::erase_if(models, gguf::is_saved_header);
  if (models.empty()) throw bad_input("{} has no GGUF model, so name it without \":{}\".", repository, excerpt(tag));
  const std::vector<std::string> tagged = gguf::models_tagged(models, tag);
  if (tagged.empty()) {
    throw bad_input("{} has no GGUF model tagged {}. It has {}.", repository, excerpt(tag), gguf::list_of(models));
  }
  if (tagged.size() > 1) {
    throw bad_input("{} has several GGUF models tagged {}. Put one of these after the colon: {}.", repository,
                    excerpt(tag), gguf::list_of(tagged));
  }
  const std::vector<fs::path> set = gguf::split_set(tagged.front());
  return {set.begin(), set.end()};
}

void refuse_untagged_gguf(HubClient& hub, const std::string& repository, const std::string& revision) {
  std::vector<std::string> models;
  try {
    models = gguf::models_among(hub.list_files(revision).files);
  } catch (const Error&) {
    return;  // The caller has a refusal of its own.
  }
  if (models.empty()) return;
  throw bad_input("{0} holds GGUF models. Choose one by the end of its name, as in {0}:Q4_K_M. It has {1}.", repository,
                  gguf::list_of(models));
}

std::optional<fs::path> find_cached_gguf(const HubCache& cache, const std::string& tag, bool needs_weights,
                                         const std::string& commit) {
  const std::vector<std::string> commits = commit.empty() ? cache.commits() : std::vector{commit};
  for (const std::string& each : commits) {
    if (auto file = find_tagged_in(cache.snapshot(each), tag)) return file;
  }
  if (needs_weights) return std::nullopt;
  for (const std::string& each : commits) {
    if (auto file = find_tagged_in(cache.saved_headers(each), tag)) return file;
  }
  return std::nullopt;
}

fs::path fetch_gguf_headers(const std::shared_ptr<HubClient>& hub, const HubCache& cache, const std::string& file,
                            const std::vector<HubFile>& missing) {
  const std::string& commit = missing.at(0).commit;
  fs::path saved = (cache.saved_headers(commit) / file).replace_extension(gguf::kHeaderExtension);
  if (is_whole_gguf(saved)) return saved;
  RemoteFiles remote;
  for (const HubFile& each : missing) remote.emplace(fs::path(each.name).filename(), remote_file(hub, each));
  return gguf::Model(cache.snapshot(commit) / file, remote).save_headers(saved.parent_path());
}

}  // namespace lockstep
