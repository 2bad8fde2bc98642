#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/base/json.h"
#include "engine/inference/checkpoint/gguf/model.h"

namespace lockstep::gguf {

/// What transformers calls a module that GGUF calls `stored`.
struct ModuleName {
  std::string_view stored;
  std::string_view original;
  bool is_conv1d = false;  ///< transformers has its matrix as [inputs][outputs].
};

struct TensorNames {
  std::span<const ModuleName> outer;
  std::string_view layer_prefix;  ///< In place of "blk.".
  std::span<const ModuleName> in_layer;
};

/// How to undo what llama.cpp's converter did to a family.
struct Architecture {
  std::string_view name;  ///< Both general.architecture and model_type.
  TensorNames tensors;
  bool interleaves_rope_pairs;  ///< In the rows of its queries and keys.
  void (*translate)(const Model& model, Json& config);

  /// The full name of one of its keys, such as "block_count".
  std::string key(std::string_view ending) const { return std::string(name).append(".").append(ending); }
};

/// Any other architecture, and a file that holds no model, is bad input by its name.
const Architecture& architecture_of(const Metadata& metadata);

/// The size of a head's queries and keys.
int head_size(const Metadata& metadata);

}  // namespace lockstep::gguf
