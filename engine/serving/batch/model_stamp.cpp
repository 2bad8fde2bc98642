#include "engine/serving/batch/model_stamp.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/checkpoint/weight_files.h"
#include "engine/inference/hub/locate.h"
#include "engine/serving/batch/batch_input.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::set<std::string> model_file_names(const fs::path& folder) {
  std::set<std::string> names;
  for (const std::string& name : text_file_names()) names.insert(name);
  std::error_code absent;
  const auto* layout = std::ranges::find_if(
      kWeightLayouts, [&](const WeightLayout& each) { return fs::exists(folder / each.file, absent); });
  if (layout == kWeightLayouts.end()) return names;
  names.insert(layout->file);
  if (layout->is_index) {
    for (const auto& [shard, tensors] : read_shard_index(folder / layout->file)) names.insert(shard);
  }
  return names;
}

std::string stamp_line(const fs::path& folder, const std::string& name) {
  std::error_code unreadable;
  return fmt::format("{} {} {}\n", name, fs::file_size(folder / name, unreadable),
                     fs::last_write_time(folder / name, unreadable).time_since_epoch().count());
}

std::string digest_of_lines(const std::set<std::string>& lines) {
  std::string listing;
  for (const std::string& line : lines) listing += line;
  return text_digest(listing);
}

}  // namespace

ModelStamp::ModelStamp(const fs::path& model) : folder_(canonical_model_path(locate_model(model, ModelParts::Config))) {
  if (gguf::is_gguf(folder_)) {
    std::set<std::string> lines;
    for (const fs::path& file : gguf::split_set(folder_)) lines.insert(stamp_line(file.parent_path(), file.filename()));
    digest_ = digest_of_lines(lines);
    return;
  }
  const std::set<std::string> own = model_file_names(folder_);
  std::error_code unreadable;
  std::set<std::string> lines;
  for (const std::string& name : own) {
    if (fs::is_regular_file(folder_ / name, unreadable)) lines.insert(stamp_line(folder_, name));
  }
  digest_ = digest_of_lines(lines);

  std::vector<std::pair<fs::file_time_type, std::string>> others;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, unreadable)) {
    const std::string name = entry.path().filename();
    if (own.contains(name) || !entry.is_regular_file(unreadable) || entry.path().extension() == ".md") continue;
    others.emplace_back(entry.last_write_time(unreadable), stamp_line(folder_, name));
    lines.insert(others.back().second);
  }
  // The folder as it is, and as it was before each of its newest files arrived.
  constexpr size_t kMaxArrivals = 64;
  std::ranges::sort(others, std::greater{});
  others.resize(std::min(others.size(), kMaxArrivals));
  for (const auto& [time, line] : others) {
    wider_digests_.insert(digest_of_lines(lines));
    lines.erase(line);
  }
}

}  // namespace lockstep
