#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/inference/checkpoint/checkpoint.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {

/// Reads the last rows and columns of a tensor, which lie furthest into the file, whole and then one element of them.
inline void read_corner(const Checkpoint& checkpoint, const StoredTensor& tensor) {
  constexpr int kSide = 40;
  const int64_t width = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (!tensor.type || std::ranges::count(tensor.shape, 0) > 0) return;
  int64_t height = 1;
  for (size_t axis = 0; axis + 1 < tensor.shape.size(); ++axis) height *= tensor.shape[axis];
  const auto last = [](int64_t extent, int count) {
    const int end = static_cast<int>(std::min<int64_t>(extent, INT32_MAX));
    return Range{std::max(0, end - count), end};
  };
  const Range rows = last(height, kSide);
  const Range columns = last(width, kSide);
  std::vector<uint32_t> block(static_cast<size_t>(rows.size()) * columns.size());
  try {
    checkpoint.read(tensor, rows, columns, DType::Float32, block.data(), columns.size());
  } catch (const Error& error) {
    return require(std::strstr(error.what(), "with gaps") != nullptr, "a tensor that is listed lies in its file");
  }
  uint32_t element = 0;
  checkpoint.read(tensor, last(height, 1), last(width, 1), DType::Float32, &element, 1);
  require(element == block.back(), "an element is the same in any block");
}

/// Reads the last rows of a quantised matrix, together and then the last alone. Damaged values may refuse that.
inline void read_last_rows(const StoredTensor& matrix) {
  const int outputs = static_cast<int>(matrix.shape.at(0));
  const QuantisedRows block = matrix.quantised->read({std::max(0, outputs - 11), outputs});
  const QuantisedRows last = matrix.quantised->read({outputs - 1, outputs});
  require(block.format == matrix.quantised->format() && block.inputs == matrix.shape.at(1), "rows are as listed");
  std::vector<float> in_block(block.inputs);
  std::vector<float> alone(block.inputs);
  block.dequantise(block.rows - 1, in_block);
  last.dequantise(0, alone);
  require(std::memcmp(in_block.data(), alone.data(), alone.size() * sizeof(float)) == 0,
          "a row is the same in any block");
}

/// Opens `content` as the weight file `name` of a model, and reads from each tensor.
inline void use_weights(const test::TempFolder& folder, std::string_view name, std::string_view content) {
  folder.write(name, content);
  const Checkpoint checkpoint(folder.path());
  require(std::ranges::count(checkpoint.tensors(), std::optional(checkpoint.main_type()), &StoredTensor::type) > 0,
          "some tensor has the main type");
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    require(checkpoint.find(tensor.name) == &tensor, "each tensor has a name of its own");
    read_corner(checkpoint, tensor);
    if (tensor.quantised) read_last_rows(tensor);
  }
}

}  // namespace lockstep::fuzz
