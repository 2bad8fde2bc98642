#include "engine/inference/checkpoint/quantised/part.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <fmt/ranges.h>

#include "engine/inference/checkpoint/safetensors.h"

namespace lockstep {

Part::Part(StoredTensor tensor, const BinaryFile& file, std::initializer_list<std::string_view> types)
    : tensor_(std::move(tensor)), file_(&file) {
  if (!tensor_.strides.empty()) throw error("is quantised, and Lockstep reads those only from safetensors files");
  if (std::ranges::find(types, tensor_.type_name) == types.end()) {
    throw error(fmt::format("is of type {}, where Lockstep reads {}", tensor_.type_name, fmt::join(types, " or ")));
  }
  element_bytes_ = safetensors_element_bytes(tensor_.type_name);

  for (size_t axis = 0; axis < tensor_.shape.size(); ++axis) {
    int& side = axis == 0 ? rows_ : columns_;
    const int64_t extent = tensor_.shape[axis];
    if (extent == 0 || extent > kMaxMatrixSide / side) {
      throw error(fmt::format("has the shape [{}], which no matrix has", fmt::join(tensor_.shape, ", ")));
    }
    side *= static_cast<int>(extent);
  }
}

void Part::require_dimensions(size_t count) const {
  if (tensor_.shape.size() == count) return;
  throw error(fmt::format("has the shape [{}], and not {} dimensions", fmt::join(tensor_.shape, ", "), count));
}

void Part::require_shape(int rows, int columns) const {
  if (rows_ == rows && columns_ == columns) return;
  throw error(fmt::format("has the shape [{}], but the rest of its matrix calls for [{}, {}]",
                          fmt::join(tensor_.shape, ", "), rows, columns));
}

void Part::read(Range rows, Range columns, void* out) const {
  if (rows.begin < 0 || rows.end > rows_ || columns.begin < 0 || columns.end > columns_) {
    throw std::out_of_range(fmt::format("Rows {} to {}, columns {} to {} are not in tensor {}.", rows.begin, rows.end,
                                        columns.begin, columns.end, tensor_.name));
  }
  const int64_t stride = int64_t{columns_} * element_bytes_;
  const int64_t run = int64_t{columns.size()} * element_bytes_;
  const int64_t start = tensor_.offset + rows.begin * stride + int64_t{columns.begin} * element_bytes_;
  if (run == stride) return file_->read(start, out, rows.size() * run);
  for (int row = 0; row < rows.size(); ++row)
    file_->read(start + row * stride, static_cast<char*>(out) + row * run, run);
}

std::vector<float> Part::read_scales(Range rows, Range columns) const {
  std::vector<float> scales(static_cast<size_t>(rows.size()) * columns.size());
  std::vector<char> stored(scales.size() * element_bytes_);
  read(rows, columns, stored.data());
  convert(stored.data(), tensor_.type.value(), scales.data(), DType::Float32, scales.size());
  if (!std::ranges::all_of(scales, [](float scale) { return std::isfinite(scale); })) {
    throw error("holds a scale that is not finite");
  }
  return scales;
}

Error Part::error(std::string_view fault) const {
  return bad_input("In {}, the tensor {} {}.", tensor_.file.string(), tensor_.name, fault);
}

}  // namespace lockstep
