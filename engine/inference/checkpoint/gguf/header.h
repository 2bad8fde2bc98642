#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "engine/inference/checkpoint/binary_file.h"
#include "engine/inference/checkpoint/gguf/metadata.h"

namespace lockstep::gguf {

/// Of all the headers of a model. Those with the largest vocabularies have about 16 MiB.
inline constexpr int64_t kMaxHeaderBytes = int64_t{128} << 20;

struct TensorInfo {
  std::string name;
  std::vector<int64_t> shape;  ///< Outermost first, where the file has innermost first.
  uint32_t type = 0;
  int64_t offset = 0;  ///< From the start of the file.
};

struct Header {
  Metadata metadata;
  std::vector<TensorInfo> tensors;
};

/// Parses a file of version 2 or 3 in a few long reads. Tensors' types and places are left for the caller to check.
Header read_header(const BinaryFile& file, int64_t limit_bytes = kMaxHeaderBytes);

/// Of a model's first file.
Metadata read_metadata(const std::filesystem::path& file);

}  // namespace lockstep::gguf
