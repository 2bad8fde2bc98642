#include "engine/inference/checkpoint/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <stdexcept>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/inference/checkpoint/expert_stacks.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/gguf/tensors.h"
#include "engine/inference/checkpoint/quantised/matrices.h"
#include "engine/inference/checkpoint/unsupported.h"
#include "engine/inference/checkpoint/weight_files.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBufferBytes = int64_t{1} << 20;  // Stays in the cache between reading and converting.

int64_t column_count(const StoredTensor& tensor) { return tensor.shape.empty() ? 1 : tensor.shape.back(); }

bool within(Range range, int64_t extent) { return 0 <= range.begin && range.end <= extent; }

/// The distances in the file from one row to the next, and from one column to the next, in elements.
struct Steps {
  int64_t row = 0;
  int64_t column = 1;
};

/// One of the two is 1.
Steps steps_of(const StoredTensor& tensor) {
  bool packed = true;
  int64_t elements = 1;
  for (size_t axis = tensor.strides.size(); axis-- > 0; elements *= tensor.shape[axis]) {
    packed = packed && (tensor.shape[axis] == 1 || tensor.strides[axis] == elements);
  }
  if (packed) return {column_count(tensor), 1};
  if (tensor.shape.size() == 1) return {1, tensor.strides[0]};
  if (tensor.shape.size() == 2) {
    const auto step = [&](size_t axis) { return tensor.shape[axis] == 1 ? 1 : tensor.strides[axis]; };
    if (step(0) == 1 || step(1) == 1) return {step(0), step(1)};
  }
  throw bad_input("{} stores tensor {} with gaps in its rows and columns. Call contiguous() on it and save it again.",
                  tensor.file.string(), tensor.name);
}

/// Runs of neighbouring elements in a file.
struct Runs {
  DType type;
  int64_t offset;
  int64_t count;
  int64_t length;
  int64_t step;  ///< From the start of one to the start of the next, in elements.
};

/// Each run becomes a row of `out`.
void read_rows(const BinaryFile& file, const Runs& runs, DType type, char* out, int64_t out_stride) {
  const int64_t run_bytes = runs.length * size_of(runs.type);
  // Where the runs follow each other, one call reads many.
  const int64_t per_read = runs.length == runs.step ? std::clamp<int64_t>(kBufferBytes / run_bytes, 1, runs.count) : 1;
  const bool in_place = runs.type == type && (per_read == 1 || out_stride == runs.length);
  std::vector<char> buffer(in_place ? 0 : per_read * run_bytes);
  const auto target = [&](int64_t row) { return out + row * out_stride * size_of(type); };

  for (int64_t first = 0; first < runs.count; first += per_read) {
    const int64_t count = std::min(per_read, runs.count - first);
    const int64_t offset = runs.offset + first * runs.step * size_of(runs.type);
    file.read(offset, in_place ? target(first) : buffer.data(), count * run_bytes);
    for (int64_t row = 0; row < count && !in_place; ++row) {
      convert(&buffer[row * run_bytes], runs.type, target(first + row), type, runs.length);
    }
  }
}

/// Each run becomes a column of `out`, a band of columns at a time.
void read_columns(const BinaryFile& file, const Runs& runs, DType type, char* out, int64_t out_stride) {
  constexpr int64_t kBandColumns = 32;
  const int64_t bytes = size_of(type);
  std::vector<char> band(kBandColumns * runs.length * bytes);
  for (int64_t first = 0; first < runs.count; first += kBandColumns) {
    Runs part = runs;
    part.offset += first * runs.step * size_of(runs.type);
    part.count = std::min(kBandColumns, runs.count - first);
    read_rows(file, part, type, band.data(), runs.length);
    for (int64_t row = 0; row < runs.length; ++row) {
      for (int64_t column = 0; column < part.count; ++column) {
        std::memcpy(out + (row * out_stride + first + column) * bytes, &band[(column * runs.length + row) * bytes],
                    bytes);
      }
    }
  }
}

}  // namespace

struct Checkpoint::Files {
  OpenFiles opened;
  std::vector<StoredTensor> tensors;  ///< By name.
  RemoteFiles remote;
  int64_t header_bytes = 0;
  std::optional<DType> gguf_type;

  bool is_remote(const fs::path& path) const { return remote.contains(path.filename()); }

  const BinaryFile& open(const fs::path& path) { return open_weight_file(path, remote, opened); }

  void open_gguf(const fs::path& first_file) {
    gguf::Model model(first_file);
    tensors = gguf::list_tensors(model);
    std::ranges::sort(tensors, {}, &StoredTensor::name);
    gguf_type = model.main_type();
    opened = model.release_files();
  }

  void open_shards(const fs::path& index, const WeightLayout& layout) {
    std::set<fs::path> targets;  // Links cost nothing, and each would have one long header parsed again.
    for (const auto& [file, names] : read_shard_index(index)) {
      const fs::path path = index.parent_path() / file;
      std::vector<StoredTensor> held = layout.list_tensors(open(path));
      if (!is_remote(path) && !targets.insert(fs::canonical(path)).second) {
        throw bad_input("{} is the same file as another shard that {} names.", path.string(), layout.file);
      }
      std::ranges::sort(held, {}, &StoredTensor::name);
      for (const std::string& name : names) {
        const auto tensor = std::ranges::lower_bound(held, name, {}, &StoredTensor::name);
        if (tensor == held.end() || tensor->name != name) {
          throw bad_input("{} lacks tensor {}, which {} puts there.", path.string(), excerpt(name), layout.file);
        }
        tensors.push_back(*tensor);
      }
    }
  }
};

Checkpoint::Checkpoint(const fs::path& folder, const RemoteFiles& remote) : files_(std::make_unique<Files>()) {
  if (gguf::is_gguf(folder)) {
    files_->open_gguf(folder);
    files_->header_bytes = bytes_read();
    return;
  }
  files_->remote = remote;
  refuse_adapter_folder(folder);
  const auto* layout = std::ranges::find_if(kWeightLayouts, [&](const WeightLayout& each) {
    return remote.contains(each.file) || is_listed(folder / each.file);
  });
  if (layout == kWeightLayouts.end()) throw no_weights(folder.string());
  if (layout->is_index) {
    files_->open_shards(folder / layout->file, *layout);
  } else {
    files_->tensors = layout->list_tensors(files_->open(folder / layout->file));
  }
  std::ranges::for_each(files_->tensors, refuse_quantised_tensor);
  files_->tensors = join_quantised_parts(unstack_experts(std::move(files_->tensors)), files_->opened, folder);
  if (std::ranges::none_of(files_->tensors, [](const StoredTensor& tensor) { return tensor.type.has_value(); })) {
    throw bad_input("{} holds no float32, bfloat16 or float16 weights.", (folder / layout->file).string());
  }
  std::ranges::sort(files_->tensors, {}, &StoredTensor::name);
  files_->header_bytes = bytes_read();
}

Checkpoint::Checkpoint(const SafetensorsFile& file) : files_(std::make_unique<Files>()) {
  files_->tensors = list_safetensors(files_->open(file.path));
  std::ranges::sort(files_->tensors, {}, &StoredTensor::name);
}

Checkpoint::~Checkpoint() = default;

const StoredTensor* Checkpoint::find(const std::string& name) const {
  const auto tensor = std::ranges::lower_bound(files_->tensors, name, {}, &StoredTensor::name);
  return tensor != files_->tensors.end() && tensor->name == name ? &*tensor : nullptr;
}

const std::vector<StoredTensor>& Checkpoint::tensors() const { return files_->tensors; }

std::vector<fs::path> Checkpoint::files() const {
  std::vector<fs::path> paths;
  for (const auto& [path, file] : files_->opened) paths.push_back(path);
  return paths;
}

bool Checkpoint::is_remote(const StoredTensor& tensor) const { return files_->is_remote(tensor.file); }

DType Checkpoint::main_type() const {
  if (files_->gguf_type) return *files_->gguf_type;
  std::map<DType, int64_t> elements;
  for (const StoredTensor& tensor : files_->tensors) {
    // Tensors of more than two dimensions are stored attention masks.
    if (tensor.type) elements[*tensor.type] += tensor.shape.size() <= 2 ? element_count(tensor.shape) : 0;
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
  if (!within(columns, width) || !within(rows, element_count(tensor.shape) / width)) {
    throw std::out_of_range(fmt::format("Rows {} to {}, columns {} to {} are not in tensor {}.", rows.begin, rows.end,
                                        columns.begin, columns.end, tensor.name));
  }

  const BinaryFile& file = files_->opened.at(tensor.file);
  const DType stored = *tensor.type;
  const Steps steps = steps_of(tensor);
  const int64_t offset = tensor.offset + (rows.begin * steps.row + columns.begin * steps.column) * size_of(stored);
  auto* const bytes = static_cast<char*>(out);
  if (tensor.order) {
    const bool is_vector = tensor.shape.size() == 1;
    const Range moved = is_vector ? columns : rows;
    const int64_t step = is_vector ? 1 : width;
    for (int index = moved.begin; index < moved.end; ++index) {
      const int64_t start = offset + (tensor.order.stored_row(index) - moved.begin) * step * size_of(stored);
      char* const target = bytes + (index - moved.begin) * (is_vector ? 1 : out_stride) * size_of(type);
      read_rows(file, {stored, start, 1, is_vector ? 1 : columns.size(), step}, type, target, out_stride);
    }
  } else if (steps.column == 1) {
    read_rows(file, {stored, offset, rows.size(), columns.size(), steps.row}, type, bytes, out_stride);
  } else {
    read_columns(file, {stored, offset, columns.size(), rows.size(), steps.column}, type, bytes, out_stride);
  }
}

int64_t Checkpoint::bytes_read() const {
  int64_t bytes = 0;
  for (const auto& [path, file] : files_->opened) bytes += file.bytes_read();
  return bytes - files_->header_bytes;
}

}  // namespace lockstep
