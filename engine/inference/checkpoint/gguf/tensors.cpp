#include "engine/inference/checkpoint/gguf/tensors.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <utility>

#include "engine/base/strings.h"
#include "engine/inference/checkpoint/gguf/architectures.h"

namespace lockstep::gguf {
namespace {

class BlockMatrix final : public QuantisedSource {
 public:
  BlockMatrix(std::string name, Tensor tensor, RowOrder order)
      : name_(std::move(name)), tensor_(std::move(tensor)), order_(order) {}

  QuantFormat format() const override { return tensor_.type->format; }

  QuantisedRows read(Range rows) const override {
    if (rows.begin < 0 || rows.size() < 0 || rows.end > tensor_.shape.front()) {
      throw std::out_of_range(fmt::format("Rows {} to {} are not in tensor {}.", rows.begin, rows.end, name_));
    }
    const int64_t row_bytes = tensor_.type->bytes_of(tensor_.shape.back());
    const auto blocks = std::make_unique_for_overwrite<char[]>(rows.size() * row_bytes);
    const int run = order_ ? 1 : rows.size();
    for (int row = 0; row < rows.size(); row += run) {
      tensor_.file->read(tensor_.data.offset + order_.stored_row(rows.begin + row) * row_bytes,
                         &blocks[row * row_bytes], run * row_bytes);
    }
    QuantisedRows unpacked(format(), rows.size(), static_cast<int>(tensor_.shape.back()));
    if (!tensor_.type->unpack(blocks.get(), unpacked)) {
      throw tensor_.file->damaged(fmt::format("tensor {} has a scale that is not finite", name_));
    }
    return unpacked;
  }

 private:
  std::string name_;
  Tensor tensor_;
  RowOrder order_;
};

/// Twice what 512 experts in 128 layers make with their biases.
constexpr int64_t kMaxSplitTensors = 1 << 20;

/// Some entries of a tensor's first dimension.
Tensor part_of(Tensor tensor, int64_t first, int64_t count) {
  const int64_t bytes = tensor.data.bytes / tensor.shape.front();
  tensor.shape.front() = count;
  tensor.data = {tensor.data.offset + first * bytes, count * bytes};
  return tensor;
}

/// Lists a file's tensors as transformers has them.
class TensorList {
 public:
  explicit TensorList(const Metadata& metadata) : metadata_(metadata), architecture_(architecture_of(metadata)) {}

  void add(const std::string& name, const Tensor& tensor) {
    const std::optional<OriginalName> original = find_original_name(name, *architecture_.tensors);
    if (!original) {
      throw bad_input("{} holds the tensor {}, which Lockstep does not know in a {} model.",
                      tensor.file->path().string(), name, architecture_.name);
    }
    if (original->module->original.find("{}") == std::string_view::npos || tensor.shape.size() < 2)
      return add_modules(name, *original, tensor, "");
    for (int64_t expert = 0; expert < tensor.shape.front(); ++expert) {
      Tensor own = part_of(tensor, expert, 1);
      own.shape.erase(own.shape.begin());
      add_modules(name, *original, own, std::to_string(expert));
    }
  }

  std::vector<StoredTensor> take() { return std::move(tensors_); }

 private:
  void add_modules(const std::string& name, const OriginalName& original, const Tensor& tensor,
                   const std::string& expert) {
    const ModuleName& module = *original.module;
    if (tensor.shape.size() > 2 || (tensor.shape.size() == 1 && !tensor.type->plain)) {
      throw tensor.file->damaged(fmt::format("tensor {} is neither a matrix nor a vector of plain numbers", name));
    }
    const auto add_part = [&](std::string_view part_name, const Tensor& part) {
      if (std::ssize(tensors_) == kMaxSplitTensors)
        throw tensor.file->damaged("it holds more experts than any model has");
      tensors_.push_back(to_stored(name, module, part));
      tensors_.back().name = original.of(replace_all(part_name, "{}", expert));
    };
    if (module.second.empty()) return add_part(module.original, tensor);
    const int64_t rows = tensor.shape.front();
    const int64_t first_rows =
        module.form == Form::Halves ? rows / 2 : rows - required_size(metadata_, "ssm.inner_size");
    if (first_rows < 1) throw tensor.file->damaged(fmt::format("tensor {} has too few rows for two matrices", name));
    add_part(module.original, part_of(tensor, 0, first_rows));
    add_part(module.second, part_of(tensor, first_rows, rows - first_rows));
  }

  StoredTensor to_stored(const std::string& name, const ModuleName& module, const Tensor& tensor) const {
    StoredTensor stored{.file = tensor.file->path(),
                        .type_name = std::string(tensor.type->name),
                        .type = tensor.type->plain,
                        .shape = tensor.shape,
                        .offset = tensor.data.offset};
    if (architecture_.interleaves_rope_pairs && (module.stored == "attn_q" || module.stored == "attn_k")) {
      stored.order = {head_size(metadata_)};
      if (tensor.shape.front() % stored.order.interleaved_head != 0) {
        throw tensor.file->damaged(fmt::format("the {} rows of tensor {} are not whole heads of {}",
                                               tensor.shape.front(), name, stored.order.interleaved_head));
      }
    }
    const bool is_matrix = tensor.shape.size() == 2;
    if (!stored.type) {
      stored.quantised = std::make_shared<BlockMatrix>(name, tensor, stored.order);
    } else if (module.form == Form::Transposed && is_matrix) {
      stored.shape = {tensor.shape[1], tensor.shape[0]};
      stored.strides = {1, tensor.shape[1]};
    } else if (module.form == (is_matrix ? Form::Convolution : Form::OneRow)) {
      stored.shape.insert(stored.shape.end() - 1, 1);
    }
    return stored;
  }

  const Metadata& metadata_;
  const Architecture& architecture_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace

std::vector<StoredTensor> list_tensors(const Model& model) {
  const Metadata& metadata = model.metadata();
  const Range draft_layers{layer_count(metadata), required_size(metadata, "block_count")};
  TensorList list(metadata);
  for (const auto& [name, tensor] : model.tensors()) {
    const bool is_for_rope = is_rope_divisors(name) || name == "rope_factors_short.weight";
    if (!is_for_rope && !draft_layers.contains(layer_in_name(name).value_or(0))) list.add(name, tensor);
  }
  return list.take();
}

}  // namespace lockstep::gguf
