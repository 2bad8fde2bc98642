#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/quantised_rows.h"
#include "engine/base/dtype.h"
#include "engine/base/range.h"
#include "engine/inference/checkpoint/binary_file.h"
#include "engine/inference/checkpoint/row_order.h"

namespace lockstep {

/// A matrix that a checkpoint stores quantised, perhaps as several tensors.
class QuantisedSource {
 public:
  virtual ~QuantisedSource() = default;
  virtual QuantFormat format() const = 0;

  /// Reads these outputs, and no more. Several threads may read at once. Damaged values are bad input.
  virtual QuantisedRows read(Range rows) const = 0;
};

struct StoredTensor {
  std::string name;
  std::filesystem::path file;
  std::string type_name;      ///< As the file spells it.
  std::optional<DType> type;  ///< Nothing for integers, masks and other types that hold no weights.
  std::vector<int64_t> shape;
  int64_t offset = 0;            ///< Of the first element in the file.
  std::vector<int64_t> strides;  ///< In elements, for each dimension. Empty means row after row, without gaps.

  /// If given, this stands for all the tensors of a quantised matrix. It is named MODULE.weight, has the shape
  /// [outputs][inputs], and has no `type`.
  std::shared_ptr<const QuantisedSource> quantised;

  RowOrder order;  ///< Reading undoes it.

  bool is_empty() const { return std::find(shape.begin(), shape.end(), 0) != shape.end(); }
};

/// One that is no model by itself, such as an adapter's.
struct SafetensorsFile {
  std::filesystem::path path;
};

/// The weight files of a model folder, as safetensors or in PyTorch's format, or those of a GGUF model, given by its
/// first file. Opening reads only their headers.
class Checkpoint {
 public:
  /// Missing, damaged or partial files are bad input, with the file and the cause. So are adapters, and
  /// quantisations that are not read. `remote` stands for weight files that the folder does not have yet.
  explicit Checkpoint(const std::filesystem::path& folder, const RemoteFiles& remote = {});
  explicit Checkpoint(const SafetensorsFile& file);
  ~Checkpoint();

  /// Null if there is none.
  const StoredTensor* find(const std::string& name) const;
  const std::vector<StoredTensor>& tensors() const;

  /// Those that hold the tensors, in order of name.
  std::vector<std::filesystem::path> files() const;

  /// Whether its file is one of those that were given as `remote`.
  bool is_remote(const StoredTensor& tensor) const;

  /// The type of most of the weights that are not quantised. For GGUF, see gguf::Model.
  DType main_type() const;

  /// Reads a block of a matrix, and no more, converting it to `type`. A vector counts as one row. Rows of `out` are
  /// `out_stride` elements apart. Several threads may read at once.
  void read(const StoredTensor& tensor, Range rows, Range columns, DType type, void* out, int64_t out_stride) const;

  /// What has been taken from the files since they were opened.
  int64_t bytes_read() const;

 private:
  struct Files;
  std::unique_ptr<Files> files_;
};

}  // namespace lockstep
