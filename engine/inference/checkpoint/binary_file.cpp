#include "engine/inference/checkpoint/binary_file.h"

#include <algorithm>
#include <numeric>

#include <fcntl.h>
#include <sys/stat.h>

#include "engine/base/excerpt.h"
#include "engine/base/lfs.h"
#include "engine/base/units.h"
#include "engine/os/model_files.h"

namespace lockstep {

bool is_tensor_name(std::string_view name) {
  return name.size() <= kMaxNameBytes && std::ranges::none_of(name, is_control_byte);
}

int64_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

BinaryFile::BinaryFile(std::filesystem::path path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) != 0) {
    throw bad_input("Cannot read {}: {}.", path_.string(), std::generic_category().message(errno));
  }
  if (!S_ISREG(status.st_mode)) throw bad_input("Cannot read {}: it is not a regular file.", path_.string());
  size_bytes_ = status.st_size;
  refuse_lfs_pointer(read({0, std::min<int64_t>(size_bytes_, std::ssize(kLfsPointerStart))}), path_.string());
}

BinaryFile::BinaryFile(std::filesystem::path path, RemoteFile remote)
    : path_(std::move(path)), remote_(std::move(remote)), size_bytes_(remote_.size_bytes) {}

void BinaryFile::require_size(int64_t bytes) const {
  if (bytes <= size_bytes_) return;
  throw bad_input("{} is incomplete: it has {} bytes and needs {}. Download or copy it again.", path_.string(),
                  format_count(size_bytes_), format_count(bytes));
}

bool BinaryFile::starts_with(std::string_view bytes) const {
  return size_bytes_ >= std::ssize(bytes) && read({0, std::ssize(bytes)}) == bytes;
}

void BinaryFile::read(int64_t offset, void* out, int64_t bytes) const {
  bytes_read_ += bytes;
  if (!file_) {
    require_size(offset + bytes);
    return remote_.read(offset, {static_cast<char*>(out), static_cast<size_t>(bytes)});
  }
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(file_.get(), static_cast<char*>(out) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw system_error("Cannot read {}", path_.string());
    if (count == 0) throw damaged("it became shorter while it was being read");
    done += count;
  }
}

std::string BinaryFile::read(FileSpan span) const {
  require_size(span.end());
  std::string bytes(span.bytes, '\0');
  read(span.offset, bytes.data(), span.bytes);
  return bytes;
}

void BinaryFile::prefetch(FileSpan span) const {
  constexpr int64_t kStepBytes = int64_t{128} << 10;  // Linux cuts one request to the disk's read-ahead window.
  for (int64_t offset = span.offset; file_ && offset < span.end(); offset += kStepBytes) {
    ::posix_fadvise(file_.get(), offset, std::min(kStepBytes, span.end() - offset), POSIX_FADV_WILLNEED);
  }
}

Error BinaryFile::damaged(std::string_view cause) const {
  return bad_input("{} is damaged: {}.", path_.string(), excerpt(cause, 2 * kMaxNameBytes));
}

const BinaryFile& open_weight_file(const std::filesystem::path& path, const RemoteFiles& remote, OpenFiles& files) {
  if (const auto elsewhere = remote.find(path.filename()); elsewhere != remote.end()) {
    return files.try_emplace(path, path, elsewhere->second).first->second;
  }
  check_model_file(path);
  return files.try_emplace(path, path).first->second;
}

}  // namespace lockstep
