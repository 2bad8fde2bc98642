#include "engine/inference/checkpoint/gguf/file_names.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/strings.h"

namespace lockstep::gguf {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxSplitFiles = 512;
constexpr size_t kMaxListedModels = 64;

bool has_gguf_extension(const fs::path& file) {
  return ascii_lowercase(file.extension().native()) == ".gguf" || is_saved_header(file);
}

/// The parts of "STEM-00002-of-00003.gguf".
struct SplitName {
  explicit SplitName(const fs::path& file) : stem(file.stem()), extension(file.extension()) {
    constexpr size_t kSuffixBytes = std::string_view("-00002-of-00003").size();
    if (stem.size() < kSuffixBytes) return;
    const std::string_view suffix = std::string_view(stem).substr(stem.size() - kSuffixBytes);
    const int number = parse_digits(suffix.substr(1, 5)).value_or(0);
    const int total = parse_digits(suffix.substr(10)).value_or(0);
    if (suffix.front() != '-' || suffix.substr(6, 4) != "-of-" || number < 1 || number > total) return;
    count = total;
    stem.resize(stem.size() - kSuffixBytes);
  }

  std::string file(int number) const {
    return count == 0 ? stem + extension : fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, extension);
  }

  std::string stem;
  std::string extension;
  int count = 0;  ///< 0 without the suffix.
};

enum class Fit : uint8_t { None, Word, Ending, Whole };

Fit fit_of(const std::string& model, const std::string& tag) {
  const fs::path file = ascii_lowercase(model);
  const std::string name = "/" + (file.parent_path() / SplitName(file).stem).string();
  for (const fs::path& whole : {fs::path(name), "/" / file, "/" / file.parent_path() / file.stem()}) {
    if (whole.native().ends_with("/" + tag)) return Fit::Whole;
  }
  Fit fit = Fit::None;
  for (size_t at = name.find(tag, 1); at != std::string::npos; at = name.find(tag, at + 1)) {
    const size_t end = at + tag.size();
    if (std::string_view("/-._").find(name[at - 1]) == std::string_view::npos) continue;
    if (end == name.size()) return Fit::Ending;
    // An underscore goes on with the same word: Q4_K_M is no Q4_K.
    if (std::string_view("/-.").find(name[end]) != std::string_view::npos) fit = Fit::Word;
  }
  return fit;
}

}  // namespace

bool is_gguf(const fs::path& model) {
  std::error_code absent;
  return has_gguf_extension(model) && !fs::is_directory(model, absent);
}

bool is_saved_header(const fs::path& model) { return model.extension() == kHeaderExtension; }

std::vector<fs::path> split_set(const fs::path& file) {
  const SplitName name(file);
  if (name.count > kMaxSplitFiles) {
    throw bad_input("{} is one of {} files, and the limit is {}.", file.string(), name.count, kMaxSplitFiles);
  }
  std::vector<fs::path> files;
  for (int number = 1; number <= std::max(name.count, 1); ++number) {
    files.push_back(file.parent_path() / name.file(number));
  }
  return files;
}

std::vector<std::string> models_among(const std::vector<std::string>& files) {
  std::set<std::string> models;
  for (const fs::path file : files) {
    const std::string name = ascii_lowercase(file.filename().native());
    if (!has_gguf_extension(file) || name.starts_with('.') || name.find("mmproj") != std::string::npos) continue;
    models.insert(file.parent_path() / SplitName(file).file(1));
  }
  // A split set that has been merged beside its parts is one model.
  std::vector<std::string> distinct;
  std::ranges::copy_if(models, std::back_inserter(distinct), [&](const fs::path& model) {
    const SplitName name(model);
    return name.count == 0 || !models.contains(model.parent_path() / (name.stem + name.extension));
  });
  return distinct;
}

std::vector<std::string> models_tagged(const std::vector<std::string>& models, std::string_view tag) {
  const auto fit = [wanted = ascii_lowercase(tag)](const std::string& model) { return fit_of(model, wanted); };
  Fit best = Fit::Word;
  for (const std::string& model : models) best = std::max(best, fit(model));
  std::vector<std::string> tagged;
  std::ranges::copy_if(models, std::back_inserter(tagged), [&](const std::string& each) { return fit(each) == best; });
  return tagged;
}

std::string list_of(const std::vector<std::string>& models) {
  std::string list;
  for (size_t index = 0; index < std::min(models.size(), kMaxListedModels); ++index) {
    list += (index > 0 ? ", " : "") + excerpt(models[index], 200);
  }
  return models.size() > kMaxListedModels ? fmt::format("{} and {} more", list, models.size() - kMaxListedModels)
                                          : list;
}

std::optional<fs::path> find_in_folder(const fs::path& folder) {
  std::vector<std::string> files;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    if (is_gguf(entry.path())) files.push_back(entry.path().filename());
  }
  const std::vector<std::string> models = models_among(files);
  if (models.size() > 1) {
    throw bad_input("{} holds several GGUF models. Name the file of one: {}.", folder.string(), list_of(models));
  }
  return models.empty() ? std::nullopt : std::optional(folder / models.front());
}

}  // namespace lockstep::gguf
