#include "engine/inference/checkpoint/gguf/model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/gguf/header.h"
#include "engine/os/files.h"

namespace lockstep::gguf {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxRopeDivisors = 4096;

Tensor checked_tensor(const BinaryFile& file, const TensorInfo& info) {
  const TensorType* type = find_type(info.type);
  if (type == nullptr) {
    throw bad_input("{} stores tensor {} as {}. Lockstep reads {}: choose a file such as Q4_K_M.", file.path().string(),
                    info.name, unsupported_type_name(info.type), supported_type_names());
  }
  if (info.shape.back() % type->block_weights != 0) {
    throw file.damaged(fmt::format("tensor {} has rows of {} weights, which are not whole {} blocks of {}", info.name,
                                   info.shape.back(), type->name, type->block_weights));
  }
  if (is_rope_divisors(info.name) && (!type->plain || info.shape.size() != 1 || info.shape[0] > kMaxRopeDivisors)) {
    throw file.damaged(fmt::format("tensor {} is not a vector of up to {} numbers", info.name, kMaxRopeDivisors));
  }
  return {&file, type, info.shape, {info.offset, type->bytes_of(element_count(info.shape))}};
}

}  // namespace

Model::Model(const fs::path& first_file, const RemoteFiles& remote) {
  const std::vector<fs::path> paths = split_set(first_file);
  int64_t header_limit_bytes = kMaxHeaderBytes;
  for (const fs::path& path : paths) {
    add_file(open_weight_file(path, remote, files_), header_limit_bytes);
    header_limit_bytes -= std::ssize(headers_.back().header());
  }
  check_split_set(paths.size());
}

void Model::add_file(const BinaryFile& file, int64_t header_limit_bytes) {
  Header header = read_header(file, header_limit_bytes);
  std::ranges::sort(header.tensors, {}, &TensorInfo::offset);
  const bool has_weights = !is_saved_header(file.path());
  int64_t end = 0;
  for (const TensorInfo& info : header.tensors) {
    Tensor tensor = checked_tensor(file, info);
    if (tensor.data.offset < end) throw file.damaged("tensor " + info.name + " overlaps the one before it");
    end = tensor.data.end();
    if (!has_weights && is_rope_divisors(info.name)) tensor.data.offset = std::ssize(header.metadata.header());
    if (!tensors_.emplace(info.name, std::move(tensor)).second) throw file.damaged("it repeats tensor " + info.name);
  }
  if (has_weights) file.require_size(end);
  headers_.push_back(std::move(header.metadata));
}

void Model::check_split_set(size_t file_count) const {
  for (size_t index = 0; index < file_count; ++index) {
    const Metadata& header = headers_[index];
    const int number = header.integer("split.no").value_or(0);
    const int count = std::max(header.integer("split.count").value_or(1), 1);  // A merged file has 0.
    if (std::cmp_not_equal(number, index) || std::cmp_not_equal(count, file_count)) {
      throw bad_input("{0} is file {1} of {2} by its header, so its name must end in -{1:05}-of-{2:05}.gguf.",
                      header.file(), int64_t{number} + 1, count);
    }
    const std::optional<int> total = header.integer("split.tensors.count");
    if (file_count > 1 && total && std::cmp_not_equal(*total, tensors_.size())) {
      throw bad_input("{} belongs to a set of {} tensors, and the files of its name hold {}. Download them again.",
                      header.file(), *total, tensors_.size());
    }
  }
}

const Tensor* Model::find(std::string_view name) const {
  const auto entry = tensors_.find(name);
  return entry != tensors_.end() ? &entry->second : nullptr;
}

const Tensor* Model::find_rope_divisors() const {
  const auto entry = std::ranges::find_if(tensors_, [](const auto& each) { return is_rope_divisors(each.first); });
  return entry != tensors_.end() ? &entry->second : nullptr;
}

DType Model::main_type() const {
  std::map<DType, double> weights{{DType::Float32, 0}};
  for (const auto& [name, tensor] : tensors_) {
    weights[tensor.type->plain.value_or(DType::BFloat16)] += static_cast<double>(element_count(tensor.shape));
  }
  return std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first;
}

fs::path Model::save_headers(const fs::path& folder) const {
  fs::create_directories(folder);
  const Tensor* divisors = find_rope_divisors();
  fs::path saved;
  for (const Metadata& header : std::views::reverse(headers_)) {  // The first file marks a whole set.
    std::string content = header.header();
    if (divisors != nullptr && divisors->file->path() == header.file()) content += divisors->file->read(divisors->data);
    saved = folder / fs::path(header.file()).filename().replace_extension(kHeaderExtension);
    write_file_atomically(saved, content);
  }
  return saved;
}

}  // namespace lockstep::gguf
