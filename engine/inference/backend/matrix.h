#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/dtype.h"
#include "engine/base/range.h"

namespace lockstep {

/// ShardRanges of a linear layer start at multiples of this many rows, and matrices are padded to it.
inline constexpr int kTile = 16;

/// A row-major matrix in a back end's memory. It owns nothing.
///
/// Rows start on 16-byte boundaries. Whatever enters a GEMM is padded with zeros to a multiple of kTile
/// columns, and a weight also to a multiple of kTile rows. Operations may read the padding and never write it.
struct MatrixView {
  void* data = nullptr;
  DType type = DType::Float32;
  int rows = 0;
  int columns = 0;
  int64_t stride = 0;  ///< Elements from one row to the next.

  explicit operator bool() const { return data != nullptr; }
  int64_t stride_bytes() const { return stride * size_of(type); }
  std::byte* row(int index) const { return static_cast<std::byte*>(data) + index * stride_bytes(); }
  MatrixView sub_rows(Range range) const { return {row(range.begin), type, range.size(), columns, stride}; }
  MatrixView first_rows(int count) const { return sub_rows({0, count}); }
  MatrixView sub_columns(Range range) const {
    return {data != nullptr ? row(0) + int64_t{range.begin} * size_of(type) : nullptr, type, rows, range.size(),
            stride};
  }
};

}  // namespace lockstep
