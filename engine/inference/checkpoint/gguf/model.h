#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/checkpoint/binary_file.h"
#include "engine/inference/checkpoint/gguf/metadata.h"
#include "engine/inference/checkpoint/gguf/tensor_types.h"

namespace lockstep::gguf {

/// Whether a tensor holds divisors of the RoPE frequencies. It then belongs to the config, and not to the weights.
inline bool is_rope_divisors(std::string_view name) {
  return name == "rope_freqs.weight" || name == "rope_factors_long.weight";
}

struct Tensor {
  const BinaryFile* file;
  const TensorType* type;
  std::vector<int64_t> shape;  ///< Outermost first.
  FileSpan data;
};

/// A GGUF file or split set, with its tensors under their own names. Opening reads only the headers.
class Model {
 public:
  /// Files that are missing, damaged, partial or of different sets are bad input, and so are unsupported types.
  /// `remote` stands for files that are not on this disk.
  explicit Model(const std::filesystem::path& first_file, const RemoteFiles& remote = {});

  const Metadata& metadata() const { return headers_.front(); }
  const std::map<std::string, Tensor, std::less<>>& tensors() const { return tensors_; }

  /// Null if there is none.
  const Tensor* find(std::string_view name) const;

  /// Null if there is none.
  const Tensor* find_rope_divisors() const;

  /// The type of most of the weights. Quantised ones count as bfloat16, in which no model's activations overflow.
  DType main_type() const;

  /// Writes each file's header into `folder`, followed by the RoPE divisors if it has them, and returns the first.
  /// These open as the model does, and serve for a plan or a tokenizer, but have no weights to read.
  std::filesystem::path save_headers(const std::filesystem::path& folder) const;

  /// Hands over the open files, at the addresses that the tensors hold.
  OpenFiles release_files() { return std::move(files_); }

 private:
  void add_file(const BinaryFile& file, int64_t header_limit_bytes);
  void check_split_set(size_t file_count) const;

  OpenFiles files_;
  std::vector<Metadata> headers_;
  std::map<std::string, Tensor, std::less<>> tensors_;
};

}  // namespace lockstep::gguf
