#include "engine/inference/hub/content_hashes.h"

#include <algorithm>
#include <ctime>
#include <fstream>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/hub/hub_cache.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"
#include "engine/os/log.h"
#include "engine/os/model_files.h"
#include "engine/os/unique_fd.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Proceed = std::function<bool(int64_t done_bytes)>;

constexpr size_t kBlockBytes = size_t{4} << 20;

// A file changed this lately could change again without getting another time stamp.
constexpr time_t kSettledSeconds = 2;

uint64_t hash_content(const fs::path& path, int file, const Proceed& proceed) {
  int64_t done_bytes = 0;
  std::vector<char> block(kBlockBytes);
  uint64_t hash = 0;
  for (size_t filled = block.size(); filled == block.size();) {
    if (!proceed(done_bytes)) throw environment_error("The check of {} was cancelled.", path.string());
    ssize_t count = 1;
    for (filled = 0; filled < block.size() && count > 0; filled += count) {
      count = TEMP_FAILURE_RETRY(::read(file, block.data() + filled, block.size() - filled));
      if (count < 0) throw system_error("Cannot read {}", path.string());
    }
    done_bytes += static_cast<int64_t>(filled);
    hash = hash_combine(hash, XXH3_64bits(block.data(), filled));
  }
  return hash;
}

uint64_t hash_file(const fs::path& path, const Proceed& proceed) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat state{};
  if (!file || ::fstat(file.get(), &state) != 0) throw system_error("Cannot read {}", path.string());
  const bool settled = std::time(nullptr) - state.st_ctim.tv_sec > kSettledSeconds;
  const fs::path note = user_folder(UserFolder::Cache) / "lockstep-hashes" /
                        fmt::format("1-{}-{}-{}-{}.{}", state.st_dev, state.st_ino, state.st_size, state.st_ctim.tv_sec,
                                    state.st_ctim.tv_nsec);
  uint64_t hash = 0;
  if (std::ifstream(note) >> hash) return hash;

  hash = hash_content(path, file.get(), proceed);
  std::error_code unwritable;
  fs::create_directories(note.parent_path(), unwritable);
  try {
    if (settled && !unwritable) write_file_atomically(note, std::to_string(hash));
  } catch (const Error& error) {
    log_warning(fmt::format("{}. The next launch will read {} again.", error.what(), path.string()));
  }
  return hash;
}

}  // namespace

std::optional<std::string> first_difference(const std::vector<FileHash>& one, const std::vector<FileHash>& other) {
  const auto [ours, theirs] = std::ranges::mismatch(one, other);
  if (ours == one.end()) return theirs == other.end() ? std::nullopt : std::optional(theirs->name);
  const bool has_theirs = theirs == other.end() || std::ranges::count(one, theirs->name, &FileHash::name) > 0;
  return has_theirs ? ours->name : theirs->name;
}

std::vector<FileHash> hash_files(const std::vector<fs::path>& files, const DownloadObserver& observer) {
  int64_t total_bytes = 0;
  for (const fs::path& file : files) total_bytes += size_on_disk(file);
  int64_t earlier_bytes = 0;
  std::vector<FileHash> hashes;
  for (const fs::path& file : files) {
    const auto proceed = [&](int64_t done_bytes) {
      return !observer || observer({file.filename(), earlier_bytes + done_bytes, total_bytes});
    };
    hashes.push_back({file.filename(), hash_file(file, proceed)});
    earlier_bytes += size_on_disk(file);
  }
  return hashes;
}

std::vector<fs::path> list_weight_files(const fs::path& folder) { return Checkpoint(folder).files(); }

std::vector<FileHash> hash_weights(const fs::path& model, const DownloadObserver& observer) {
  if (gguf::is_saved_header(model)) return {};
  std::vector<FileHash> hashes = hash_files(list_weight_files(model), observer);
  if (!gguf::is_gguf(model)) return hashes;
  for (size_t part = 0; part < hashes.size(); ++part) {
    hashes[part].name = hashes.size() == 1 ? "The content" : fmt::format("Part {}", part + 1);
  }
  return hashes;
}

std::vector<fs::path> list_text_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const std::string& name : text_file_names()) {
    try {
      check_model_file(folder / name);
      if (std::cmp_less_equal(size_on_disk(folder / name), kMaxModelFileBytes)) files.push_back(folder / name);
    } catch (const Error&) {
      continue;  // Whoever needs it will say what is wrong with it.
    }
  }
  return files;
}

uint64_t stamp_files(const std::vector<fs::path>& files) {
  uint64_t stamp = 0;
  for (const fs::path& file : files) {
    struct stat state{};
    ::stat(file.c_str(), &state);
    stamp = hash_combine(hash_combine(stamp, state.st_ino), state.st_size);
    stamp = hash_combine(hash_combine(stamp, state.st_mtim.tv_sec), state.st_mtim.tv_nsec);
  }
  return stamp;
}

}  // namespace lockstep
