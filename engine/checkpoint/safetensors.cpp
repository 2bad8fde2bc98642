#include "engine/checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr int64_t kMaxOffset = int64_t{1} << 56;  // Sums and element sizes cannot overflow below this.
constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

struct ElementType {
  std::string_view name;
  int bytes;
  std::optional<DType> weight_type;
};

constexpr auto kElementTypes = std::to_array<ElementType>({{"F32", 4, DType::Float32},
                                                           {"BF16", 2, DType::BFloat16},
                                                           {"F16", 2, DType::Float16},
                                                           {"F64", 8},
                                                           {"I64", 8},
                                                           {"U64", 8},
                                                           {"I32", 4},
                                                           {"U32", 4},
                                                           {"I16", 2},
                                                           {"U16", 2},
                                                           {"I8", 1},
                                                           {"U8", 1},
                                                           {"BOOL", 1},
                                                           {"F8_E4M3", 1},
                                                           {"F8_E5M2", 1}});

/// A tensor and the end of its bytes in the file.
struct Entry {
  StoredTensor tensor;
  int64_t end = 0;
};

Error damaged(const fs::path& file, std::string_view cause) {
  return bad_input("{} is damaged: {}.", file.string(), cause);
}

Error cut_short(const fs::path& file, int64_t actual_bytes, int64_t needed_bytes) {
  return bad_input("{} is incomplete: it has {} bytes and needs {}. Download or copy it again.", file.string(),
                   format_count(actual_bytes), format_count(needed_bytes));
}

std::optional<std::vector<int64_t>> read_counts(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& count : *list) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > kMaxOffset) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

bool fills(const std::vector<int64_t>& shape, int element_bytes, int64_t stored_bytes) {
  int64_t bytes = element_bytes;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return false;
  }
  return bytes == stored_bytes;
}

Entry read_entry(const fs::path& file, const std::string& name, const Json& entry, int64_t data_start) {
  const auto fault = [&](std::string_view what) { return damaged(file, fmt::format("tensor {} {}", name, what)); };
  const auto type_name = entry.find("dtype");
  if (type_name == entry.end() || !type_name->is_string()) throw fault("has no dtype");
  const auto shape = read_counts(entry, "shape");
  if (!shape) throw fault("has no valid shape");
  const auto offsets = read_counts(entry, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) throw fault("has no valid data_offsets");

  StoredTensor tensor{name, file, type_name->get<std::string>(), std::nullopt, *shape, data_start + offsets->front()};
  const int64_t stored_bytes = offsets->back() - offsets->front();
  if (const auto* type = std::ranges::find(kElementTypes, tensor.type_name, &ElementType::name);
      type != kElementTypes.end()) {
    if (!fills(*shape, type->bytes, stored_bytes)) {
      throw fault(
          fmt::format("has {} bytes, which do not match {} {}", stored_bytes, type->name, entry.at("shape").dump()));
    }
    tensor.type = type->weight_type;
  }
  return {std::move(tensor), data_start + offsets->back()};
}

}  // namespace

SafetensorsFile::SafetensorsFile(fs::path path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) != 0) {
    throw bad_input("Cannot read {}: {}.", path_.string(), std::generic_category().message(errno));
  }
  if (!S_ISREG(status.st_mode)) throw bad_input("Cannot read {}: it is not a regular file.", path_.string());
  size_bytes_ = status.st_size;
}

std::string SafetensorsFile::read_header() const {
  if (size_bytes_ < kLengthBytes) throw cut_short(path_, size_bytes_, kLengthBytes);
  std::string start(std::min<int64_t>(size_bytes_, std::ssize(kLfsPointerStart)), '\0');
  read(0, start.data(), std::ssize(start));
  if (start == kLfsPointerStart) {
    throw bad_input("{} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.", path_.string());
  }

  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) throw bad_input("{} is not a safetensors file.", path_.string());
  const int64_t end = kLengthBytes + static_cast<int64_t>(length);
  if (end > size_bytes_) throw cut_short(path_, size_bytes_, end);
  std::string header(length, '\0');
  read(kLengthBytes, header.data(), std::ssize(header));
  if (!header.starts_with('{')) throw bad_input("{} is not a safetensors file.", path_.string());
  return header;
}

std::vector<StoredTensor> SafetensorsFile::list_tensors() const {
  const std::string text = read_header();
  const int64_t data_start = kLengthBytes + std::ssize(text);
  const Json header = parse_json(text, "The header of " + path_.string());

  std::vector<Entry> entries;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") entries.push_back(read_entry(path_, name, entry, data_start));
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.tensor.offset, entry.end); });

  std::vector<StoredTensor> tensors;
  int64_t covered = data_start;
  for (auto& [tensor, end] : entries) {
    if (tensor.offset < covered) {
      throw damaged(path_, fmt::format("tensors {} and {} overlap", tensors.back().name, tensor.name));
    }
    if (tensor.offset > covered) throw damaged(path_, "there is a gap before tensor " + tensor.name);
    covered = end;
    tensors.push_back(std::move(tensor));
  }
  if (covered > size_bytes_) throw cut_short(path_, size_bytes_, covered);
  if (covered < size_bytes_) throw damaged(path_, format_bytes(size_bytes_ - covered) + " follow its last tensor");
  return tensors;
}

void SafetensorsFile::read(int64_t offset, void* out, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(file_.get(), static_cast<char*>(out) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw system_error("Cannot read {}", path_.string());
    if (count == 0) throw damaged(path_, "it became shorter while it was being read");
    done += count;
  }
}

}  // namespace lockstep
