#include "engine/checkpoint/checkpoint.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <numeric>
#include <stdexcept>

#include "engine/base/error.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weight_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBufferBytes = int64_t{1} << 20;  // Stays in the cache between reading and converting.

int64_t element_count(const StoredTensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
}

int64_t column_count(const StoredTensor& tensor) { return tensor.shape.empty() ? 1 : tensor.shape.back(); }

bool within(Range range, int64_t extent) { return 0 <= range.begin && range.end <= extent; }

/// True for a broken link too, which deserves a message of its own.
bool is_listed(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

}  // namespace

struct Checkpoint::Files {
  std::map<fs::path, SafetensorsFile> opened;
  std::vector<StoredTensor> tensors;  ///< By name.
  std::atomic<int64_t> bytes_read = 0;

  std::vector<StoredTensor> open(const fs::path& path) {
    return opened.try_emplace(path, path).first->second.list_tensors();
  }

  void open_shards(const fs::path& index) {
    for (const auto& [file, names] : read_shard_index(index)) {
      const fs::path path = index.parent_path() / file;
      std::vector<StoredTensor> held = open(path);
      std::ranges::sort(held, {}, &StoredTensor::name);
      for (const std::string& name : names) {
        const auto tensor = std::ranges::lower_bound(held, name, {}, &StoredTensor::name);
        if (tensor == held.end() || tensor->name != name) {
          throw bad_input("{} lacks tensor {}, which {} puts there.", path.string(), name, kShardIndexFile);
        }
        tensors.push_back(*tensor);
      }
    }
  }
};

Checkpoint::Checkpoint(const fs::path& folder) : files_(std::make_unique<Files>()) {
  if (is_listed(folder / kWeightsFile)) {
    files_->tensors = files_->open(folder / kWeightsFile);
  } else if (is_listed(folder / kShardIndexFile)) {
    files_->open_shards(folder / kShardIndexFile);
  } else {
    throw no_weights(folder.string(), [&](const std::string& file) { return is_listed(folder / file); });
  }
  if (std::ranges::none_of(files_->tensors, [](const StoredTensor& tensor) { return tensor.type.has_value(); })) {
    throw bad_input("{} holds no float32, bfloat16 or float16 weights.", folder.string());
  }
  std::ranges::sort(files_->tensors, {}, &StoredTensor::name);
}

Checkpoint::~Checkpoint() = default;

const StoredTensor* Checkpoint::find(const std::string& name) const {
  const auto tensor = std::ranges::lower_bound(files_->tensors, name, {}, &StoredTensor::name);
  return tensor != files_->tensors.end() && tensor->name == name ? &*tensor : nullptr;
}

const std::vector<StoredTensor>& Checkpoint::tensors() const { return files_->tensors; }

DType Checkpoint::main_type() const {
  std::map<DType, int64_t> elements;
  for (const StoredTensor& tensor : files_->tensors) {
    // Tensors of more than two dimensions are stored attention masks.
    if (tensor.type) elements[*tensor.type] += tensor.shape.size() <= 2 ? element_count(tensor) : 0;
  }
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

void Checkpoint::read(const StoredTensor& tensor, Range rows, Range columns, DType type, void* out,
                      int64_t out_stride) const {
  if (!tensor.type) {
    throw bad_input("{} stores tensor {} as {}. Lockstep reads float32, bfloat16 and float16 weights.",
                    tensor.file.string(), tensor.name, tensor.type_name);
  }
  if (rows.empty() || columns.empty()) return;
  const int64_t width = column_count(tensor);
  if (!within(columns, width) || !within(rows, element_count(tensor) / width)) {
    throw std::out_of_range(fmt::format("Rows {} to {}, columns {} to {} are not in tensor {}.", rows.begin, rows.end,
                                        columns.begin, columns.end, tensor.name));
  }

  const SafetensorsFile& file = files_->opened.at(tensor.file);
  const DType stored = *tensor.type;
  const int64_t row_bytes = int64_t{columns.size()} * size_of(stored);
  // Whole rows follow each other in the file, so one call reads many.
  const int64_t rows_per_read =
      columns.size() == width ? std::clamp<int64_t>(kBufferBytes / row_bytes, 1, rows.size()) : 1;
  const bool in_place = stored == type && (rows_per_read == 1 || out_stride == width);
  std::vector<char> buffer(in_place ? 0 : rows_per_read * row_bytes);
  const auto target = [&](int64_t row) {
    return static_cast<char*>(out) + (row - rows.begin) * out_stride * size_of(type);
  };

  for (int64_t first = rows.begin; first < rows.end; first += rows_per_read) {
    const int64_t count = std::min(rows_per_read, rows.end - first);
    const int64_t offset = tensor.offset + (first * width + columns.begin) * size_of(stored);
    file.read(offset, in_place ? target(first) : buffer.data(), count * row_bytes);
    files_->bytes_read += count * row_bytes;
    for (int64_t row = 0; row < count && !in_place; ++row) {
      convert(&buffer[row * row_bytes], stored, target(first + row), type, columns.size());
    }
  }
}

int64_t Checkpoint::bytes_read() const { return files_->bytes_read; }

}  // namespace lockstep
