#include "engine/checkpoint/content_hashes.h"

#include <ctime>
#include <fstream>
#include <set>

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "engine/base/hash.h"
#include "engine/base/unique_fd.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/hub_cache.h"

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
  const fs::path note = cache_home() / "lockstep-hashes" /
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
    write_all(STDERR_FILENO, fmt::format("{}. The next launch will read {} again.\n", error.what(), path.string()));
  }
  return hash;
}

}  // namespace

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

std::vector<fs::path> list_weight_files(const fs::path& folder) {
  const Checkpoint checkpoint(folder);
  std::set<fs::path> files;
  for (const StoredTensor& tensor : checkpoint.tensors()) files.insert(tensor.file);
  return {files.begin(), files.end()};
}

}  // namespace lockstep
