#include "engine/inference/checkpoint/gguf/header.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <utility>

#include "engine/base/range.h"
#include "engine/base/units.h"
#include "engine/os/model_files.h"

namespace lockstep::gguf {
namespace {

constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 16;
constexpr uint64_t kMaxArrayLength = 1 << 22;
constexpr uint32_t kMaxTensorDimensions = 4;
constexpr int kDefaultAlignment = 32;
constexpr int64_t kFirstReadBytes = int64_t{64} << 10;

/// Walks a header of unknown length, and keeps what it has read.
class Cursor {
 public:
  Cursor(const BinaryFile& file, int64_t limit_bytes) : file_(file), limit_bytes_(limit_bytes) {}

  const BinaryFile& file() const { return file_; }
  size_t position() const { return position_; }

  /// Valid until the next call.
  std::string_view take(uint64_t count) {
    if (count > bytes_.size() - position_) read_ahead(count);
    position_ += count;
    return std::string_view(bytes_).substr(position_ - count, count);
  }

  template <typename Number>
  Number number() {
    return load_number<Number>(take(sizeof(Number)));
  }

  uint64_t count(uint64_t limit, std::string_view things) {
    const auto value = number<uint64_t>();
    if (value > limit) throw file_.damaged(fmt::format("it claims {} {}, and the limit is {}", value, things, limit));
    return value;
  }

  std::string name() {
    const std::string_view text = take(count(kMaxNameBytes, "bytes for a name"));
    if (!is_tensor_name(text)) throw file_.damaged("a name in its header has control characters");
    return std::string(text);
  }

  std::string release_header() {
    bytes_.resize(position_);
    return std::move(bytes_);
  }

 private:
  /// Doubles what has been read, since each read of a remote file is a request.
  void read_ahead(uint64_t count) {
    if (count > limit_bytes_ - position_) {
      throw file_.damaged(fmt::format("its header is longer than the limit of {}", format_bytes(kMaxHeaderBytes)));
    }
    const auto needed = static_cast<int64_t>(position_ + count);
    file_.require_size(needed);
    const int64_t had = std::ssize(bytes_);
    bytes_.resize(std::min({std::max({needed, 2 * had, kFirstReadBytes}), file_.size_bytes(), limit_bytes_}));
    file_.read(had, &bytes_[had], std::ssize(bytes_) - had);
  }

  const BinaryFile& file_;
  int64_t limit_bytes_;
  std::string bytes_;
  size_t position_ = 0;
};

void check_version(Cursor& cursor) {
  const std::string path = cursor.file().path();
  if (cursor.take(4) != "GGUF") throw bad_input("{} is not a GGUF file: it does not start with \"GGUF\".", path);
  const auto version = cursor.number<uint32_t>();
  if (version == 2 || version == 3) return;
  if (version == 2 << 24 || version == 3 << 24)
    throw bad_input("{} is big-endian, which Lockstep does not read.", path);
  throw bad_input("{} has GGUF version {}. Lockstep reads versions 2 and 3.", path, version);
}

ValueType read_value_type(Cursor& cursor, const std::string& key) {
  const auto type = cursor.number<uint32_t>();
  if (type > static_cast<uint32_t>(ValueType::F64)) {
    throw cursor.file().damaged(fmt::format("{} has the unknown type {}", key, type));
  }
  return static_cast<ValueType>(type);
}

Metadata::Value pass_value(Cursor& cursor, const std::string& key) {
  ValueType type = read_value_type(cursor, key);
  uint64_t count = 1;
  if (type == ValueType::Array) {
    type = read_value_type(cursor, key);
    if (type == ValueType::Array) throw cursor.file().damaged(key + " is an array of arrays");
    count = cursor.count(kMaxArrayLength, "elements for " + key);
  }
  const Metadata::Value value{type, count, cursor.position()};
  if (type == ValueType::String) {
    for (uint64_t index = 0; index < count; ++index) cursor.take(cursor.number<uint64_t>());
  } else {
    cursor.take(count * value_bytes(type));
  }
  return value;
}

TensorInfo read_tensor_info(Cursor& cursor) {
  TensorInfo tensor{cursor.name()};
  const auto damaged = [&](std::string_view fault) {
    return cursor.file().damaged(fmt::format("tensor {} {}", tensor.name, fault));
  };
  const auto dimensions = cursor.number<uint32_t>();
  if (dimensions < 1 || dimensions > kMaxTensorDimensions) throw damaged(fmt::format("has {} dimensions", dimensions));
  int64_t elements = 1;
  for (uint32_t axis = 0; axis < dimensions; ++axis) {
    const auto extent = cursor.number<int64_t>();
    if (extent < 1 || extent > std::min<int64_t>(INT_MAX, kMaxFileOffset / elements)) {
      throw damaged(fmt::format("has a dimension of {}", extent));
    }
    elements *= extent;
    tensor.shape.insert(tensor.shape.begin(), extent);
  }
  tensor.type = cursor.number<uint32_t>();
  tensor.offset = cursor.number<int64_t>();
  if (tensor.offset < 0 || tensor.offset > kMaxFileOffset) throw damaged("lies outside the file");
  return tensor;
}

}  // namespace

Header read_header(const BinaryFile& file, int64_t limit_bytes) {
  Cursor cursor(file, limit_bytes);
  check_version(cursor);
  const uint64_t tensor_count = cursor.count(kMaxTensors, "tensors");
  Metadata::Values values;
  for (uint64_t left = cursor.count(kMaxKeys, "keys"); left > 0; --left) {
    const std::string key = cursor.name();
    if (!values.emplace(key, pass_value(cursor, key)).second) throw file.damaged("it has two values for " + key);
  }
  std::vector<TensorInfo> tensors;
  while (tensors.size() < tensor_count) tensors.push_back(read_tensor_info(cursor));

  Metadata metadata(file.path(), cursor.release_header(), std::move(values));
  const int64_t alignment = metadata.integer("general.alignment").value_or(kDefaultAlignment);
  if (!std::has_single_bit<uint64_t>(alignment)) throw metadata.damaged("general.alignment", "is no power of two");
  for (TensorInfo& tensor : tensors) {
    if (tensor.offset % alignment != 0) throw file.damaged("tensor " + tensor.name + " is not aligned");
    tensor.offset += round_up<int64_t>(std::ssize(metadata.header()), alignment);
  }
  return {std::move(metadata), std::move(tensors)};
}

Metadata read_metadata(const std::filesystem::path& file) {
  check_model_file(file);
  return read_header(BinaryFile(file)).metadata;
}

}  // namespace lockstep::gguf
