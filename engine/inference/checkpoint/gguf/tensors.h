#pragma once

#include <vector>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/checkpoint/gguf/model.h"

namespace lockstep::gguf {

/// The model's weights with the names, shapes and order of rows that transformers has. They read from the model's
/// files, which must outlast them. A tensor that the architecture does not have is bad input.
std::vector<StoredTensor> list_tensors(const Model& model);

}  // namespace lockstep::gguf
