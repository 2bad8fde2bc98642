#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"

namespace lockstep::test {

/// A GGUF file that a test can spoil.
struct GgufFile {
  struct Tensor {
    std::vector<int64_t> shape;  ///< Outermost first.
    uint32_t type = 0;
    std::string data;
    std::optional<int64_t> offset;  ///< In place of where the data is.
  };

  /// A whole Llama of one layer and eight tokens, without a tokenizer. Its matrices are Q8_0, and all is zero.
  static GgufFile tiny_llama();

  std::string bytes() const;

  uint32_t version = 3;
  Json keys = Json::object();  ///< Numbers become int32 or float32.
  std::map<std::string, Tensor> tensors;
};

}  // namespace lockstep::test
