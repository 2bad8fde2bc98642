#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/error.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

static_assert(std::endian::native == std::endian::little, "weight files are little-endian");

/// Sums of a few offsets, and their products with an element's size, cannot overflow below this.
constexpr int64_t kMaxFileOffset = int64_t{1} << 56;

/// Of a tensor in a weight file.
constexpr size_t kMaxDimensions = 8;
constexpr size_t kMaxNameBytes = 1024;

/// Short, and without control bytes, so that any message may quote it.
bool is_tensor_name(std::string_view name);

int64_t element_count(std::span<const int64_t> shape);

/// From the first of these bytes, which need not be aligned.
template <typename Number>
Number load_number(std::string_view bytes) {
  Number number{};
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

struct FileSpan {
  int64_t offset = 0;
  int64_t bytes = 0;

  int64_t end() const { return offset + bytes; }
};

/// A weight file that is not on this disk, so that only its header is worth reading.
struct RemoteFile {
  int64_t size_bytes = 0;
  std::function<void(int64_t offset, std::span<char> out)> read;
};

/// By their names in the model's folder.
using RemoteFiles = std::map<std::string, RemoteFile>;

/// One open weight file. Whatever is wrong with it is bad input that names it. Several threads may read at once.
class BinaryFile {
 public:
  explicit BinaryFile(std::filesystem::path path);

  /// `path` is where a download would put it.
  BinaryFile(std::filesystem::path path, RemoteFile remote);

  const std::filesystem::path& path() const { return path_; }
  int64_t size_bytes() const { return size_bytes_; }
  int64_t bytes_read() const { return bytes_read_; }

  /// Refuses a file that is shorter as incomplete.
  void require_size(int64_t bytes) const;

  bool starts_with(std::string_view bytes) const;

  void read(int64_t offset, void* out, int64_t bytes) const;
  std::string read(FileSpan span) const;

  /// Has the system fetch these bytes from the disk in order, ahead of many small reads that would each wait for it.
  void prefetch(FileSpan span) const;

  template <typename Number>
  Number read_number(int64_t offset) const {
    require_size(offset + int64_t{sizeof(Number)});
    Number number{};
    read(offset, &number, sizeof number);
    return number;
  }

  [[nodiscard]] Error damaged(std::string_view cause) const;

 private:
  std::filesystem::path path_;
  UniqueFd file_;
  RemoteFile remote_;  ///< In place of `file_`.
  int64_t size_bytes_ = 0;
  mutable std::atomic<int64_t> bytes_read_ = 0;
};

using OpenFiles = std::map<std::filesystem::path, BinaryFile>;

/// Adds one of a model's files to `files`: the one of its name in `remote`, or else the one on this disk.
const BinaryFile& open_weight_file(const std::filesystem::path& path, const RemoteFiles& remote, OpenFiles& files);

}  // namespace lockstep
