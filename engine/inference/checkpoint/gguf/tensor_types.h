#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/api/quantised_rows.h"
#include "engine/base/dtype.h"

namespace lockstep::gguf {

/// How a tensor is stored: as plain numbers, or with each row cut into blocks of weights and their scales.
struct TensorType {
  uint32_t id;
  std::string_view name;
  int block_weights;
  int block_bytes;
  std::optional<DType> plain;

  QuantFormat format;
  /// Fills `rows` from their blocks, without loss. Returns false if a scale is not finite.
  bool (*unpack)(const char* blocks, QuantisedRows& rows) = nullptr;

  int64_t bytes_of(int64_t weights) const { return weights / block_weights * block_bytes; }
};

/// Null for a type that Lockstep does not read.
const TensorType* find_type(uint32_t id);

/// For the refusal of such a type: its name, and the names of those that are read.
std::string unsupported_type_name(uint32_t id);
std::string supported_type_names();

}  // namespace lockstep::gguf
