#pragma once

#include "engine/base/json.h"
#include "engine/inference/checkpoint/gguf/model.h"

namespace lockstep::gguf {

/// The "rope_parameters" of a config. Llama 3's scaling is stored only as its result, which becomes the type
/// "divisors".
Json translate_rope(const Model& model);

}  // namespace lockstep::gguf
