#pragma once

#include <string>
#include <string_view>

#include "engine/base/json.h"
#include "engine/inference/checkpoint/gguf/model.h"
#include "engine/inference/checkpoint/gguf/tensor_names.h"

namespace lockstep::gguf {

/// How to undo what llama.cpp's converter did to a family.
struct Architecture {
  std::string_view name;  ///< general.architecture
  std::string_view model_type;
  const TensorNames* tensors;
  bool interleaves_rope_pairs;  ///< In the rows of its queries and keys.
  void (*translate)(const Model& model, Json& config);

  /// The full name of one of its keys, such as "block_count".
  std::string key(std::string_view ending) const { return std::string(name).append(".").append(ending); }
};

/// Any other architecture, and a file that holds no model, is bad input by its name.
const Architecture& architecture_of(const Metadata& metadata);

/// One of the architecture's keys, which must be a whole number from 1.
int required_size(const Metadata& metadata, std::string_view ending);

/// Without the draft layers that may follow.
int layer_count(const Metadata& metadata);

/// The size of a head's queries and keys.
int head_size(const Metadata& metadata);

}  // namespace lockstep::gguf
