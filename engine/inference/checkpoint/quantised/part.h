#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "engine/inference/checkpoint/checkpoint.h"

namespace lockstep {

/// Far above any real model. Its product with the codes of a word still fits an int.
constexpr int kMaxMatrixSide = 1 << 24;

/// For Part::error().
constexpr std::string_view kActOrderFault = "reorders the inputs (act-order), which Lockstep does not support";

/// One of the stored tensors of a quantised matrix, as a table: its first dimension is rows, and the others are
/// columns. Whatever is wrong with it is bad input that names it and its file.
class Part {
 public:
  /// Refuses any other type, and a table that is empty or larger than any matrix.
  Part(StoredTensor tensor, const BinaryFile& file, std::initializer_list<std::string_view> types);

  const StoredTensor& tensor() const { return tensor_; }
  bool is(std::string_view type) const { return tensor_.type_name == type; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  Range all_columns() const { return {0, columns_}; }
  FileSpan span() const { return {tensor_.offset, int64_t{rows_} * columns_ * element_bytes_}; }
  const BinaryFile& file() const { return *file_; }

  void require_dimensions(size_t count) const;
  void require_shape(int rows, int columns) const;

  /// Reads a block, and no more, row after row.
  void read(Range rows, Range columns, void* out) const;

  /// `Element` has the size of the stored type.
  template <typename Element>
  std::vector<Element> read(Range rows, Range columns) const {
    std::vector<Element> elements(static_cast<size_t>(rows.size()) * columns.size());
    read(rows, columns, elements.data());
    return elements;
  }

  /// For a part of float32, bfloat16 or float16. They must be finite.
  std::vector<float> read_scales(Range rows, Range columns) const;

  /// "In FILE, the tensor NAME `fault`."
  [[nodiscard]] Error error(std::string_view fault) const;

 private:
  StoredTensor tensor_;
  const BinaryFile* file_;
  int element_bytes_ = 0;
  int rows_ = 1;
  int columns_ = 1;
};

}  // namespace lockstep
