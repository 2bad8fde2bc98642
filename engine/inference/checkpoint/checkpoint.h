#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/dtype.h"
#include "engine/base/range.h"

namespace lockstep {

struct StoredTensor {
  std::string name;
  std::filesystem::path file;
  std::string type_name;      ///< As the file spells it.
  std::optional<DType> type;  ///< Nothing for integers, masks and other types that hold no weights.
  std::vector<int64_t> shape;
  int64_t offset = 0;            ///< Of the first element in the file.
  std::vector<int64_t> strides;  ///< In elements, for each dimension. Empty means row after row, without gaps.

  bool is_empty() const { return std::find(shape.begin(), shape.end(), 0) != shape.end(); }
};

/// The weight files of a model folder, as safetensors or in PyTorch's format. Opening reads only their headers.
class Checkpoint {
 public:
  /// Missing, damaged or partial files are bad input, with the file and the cause. So are adapters and quantised
  /// weights.
  explicit Checkpoint(const std::filesystem::path& folder);
  ~Checkpoint();

  /// Null if there is none.
  const StoredTensor* find(const std::string& name) const;
  const std::vector<StoredTensor>& tensors() const;

  /// The type in which most of the weights are stored.
  DType main_type() const;

  /// Reads a block of a matrix, and no more, converting it to `type`. A vector counts as one row. Rows of `out` are
  /// `out_stride` elements apart. Several threads may read at once.
  void read(const StoredTensor& tensor, Range rows, Range columns, DType type, void* out, int64_t out_stride) const;

  /// What read() has taken from the files so far.
  int64_t bytes_read() const;

 private:
  struct Files;
  std::unique_ptr<Files> files_;
};

}  // namespace lockstep
