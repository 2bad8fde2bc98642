#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "engine/base/unique_fd.h"
#include "engine/checkpoint/checkpoint.h"

namespace lockstep {

/// One open safetensors file. Whatever is wrong with it is bad input that names the file.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(std::filesystem::path path);

  /// Reads the header, and checks that its tensors cover the rest of the file exactly.
  std::vector<StoredTensor> list_tensors() const;

  /// Several threads may read at once.
  void read(int64_t offset, void* out, int64_t bytes) const;

 private:
  std::string read_header() const;

  std::filesystem::path path_;
  UniqueFd file_;
  int64_t size_bytes_ = 0;
};

}  // namespace lockstep
