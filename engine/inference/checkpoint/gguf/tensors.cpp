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

struct OriginalName {
  const ModuleName* module;
  std::string name;
};

/// For "MODULE.weight" or "blk.N.MODULE.bias".
std::optional<OriginalName> find_original_name(const std::string& stored, const TensorNames& names) {
  const std::vector<std::string_view> words = split_at(stored, '.');
  const bool is_in_layer = words.size() == 4 && words[0] == "blk" && parse_digits(words[1]);
  if ((words.size() != 2 && !is_in_layer) || (words.back() != "weight" && words.back() != "bias")) return std::nullopt;
  const std::span<const ModuleName> modules = is_in_layer ? names.in_layer : names.outer;
  const auto module = std::ranges::find(modules, words[words.size() - 2], &ModuleName::stored);
  if (module == modules.end()) return std::nullopt;
  const std::string layer = is_in_layer ? fmt::format("{}{}.", names.layer_prefix, words[1]) : "";
  return OriginalName{&*module, fmt::format("{}{}.{}", layer, module->original, words.back())};
}

StoredTensor to_stored(const std::string& name, const Tensor& tensor, const Metadata& metadata) {
  const Architecture& architecture = architecture_of(metadata);
  const std::optional<OriginalName> original = find_original_name(name, architecture.tensors);
  if (!original) {
    throw bad_input("{} holds the tensor {}, which Lockstep does not know in a {} model.", tensor.file->path().string(),
                    name, architecture.name);
  }
  const size_t dimensions = tensor.shape.size();
  if (dimensions > 2 || (dimensions == 1 && !tensor.type->plain)) {
    throw tensor.file->damaged(fmt::format("tensor {} is neither a matrix nor a vector of plain numbers", name));
  }
  StoredTensor stored{.name = original->name,
                      .file = tensor.file->path(),
                      .type_name = std::string(tensor.type->name),
                      .type = tensor.type->plain,
                      .shape = tensor.shape,
                      .offset = tensor.data.offset};
  const std::string_view module = original->module->stored;
  if (architecture.interleaves_rope_pairs && (module == "attn_q" || module == "attn_k")) {
    stored.order = {head_size(metadata)};
    if (tensor.shape.front() % stored.order.interleaved_head != 0) {
      throw tensor.file->damaged(fmt::format("the {} rows of tensor {} are not whole heads of {}", tensor.shape.front(),
                                             name, stored.order.interleaved_head));
    }
  }
  if (!stored.type) {
    stored.quantised = std::make_shared<BlockMatrix>(name, tensor, stored.order);
  } else if (original->module->is_conv1d && dimensions == 2) {
    stored.shape = {tensor.shape[1], tensor.shape[0]};
    stored.strides = {1, tensor.shape[1]};
  }
  return stored;
}

}  // namespace

std::vector<StoredTensor> list_tensors(const Model& model) {
  std::vector<StoredTensor> tensors;
  for (const auto& [name, tensor] : model.tensors()) {
    if (name != kRopeDivisors) tensors.push_back(to_stored(name, tensor, model.metadata()));
  }
  return tensors;
}

}  // namespace lockstep::gguf
