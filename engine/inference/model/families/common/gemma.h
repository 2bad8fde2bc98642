#pragma once

#include "engine/inference/model/families/common/family.h"

/// What Gemma 3 and 4 share.
namespace lockstep::families {

/// Llama with a scaled embedding, norms on heads and on updates, GELU and a cap on logits. It has no RoPE yet.
Transformer like_gemma(const ConfigReader& json, int vocabulary, int layers);

/// The part of "rope_parameters" for "full_attention" or "sliding_attention".
std::optional<ConfigReader> find_layer_rope(const ConfigReader& json, bool slides);

}  // namespace lockstep::families
