#pragma once

#include "engine/base/json.h"
#include "engine/inference/checkpoint/gguf/model.h"

namespace lockstep::gguf {

/// What an architecture's RoPE may have beyond Llama's.
struct RopeFeatures {
  bool is_partial = false;
  bool has_log_multiplier = false;  ///< YaRN's factor on cosines and sines is divided by another.
  double usual_theta = 10000;
};

/// The "rope_parameters" of a config.json.
Json translate_rope(const Model& model, const RopeFeatures& features);

}  // namespace lockstep::gguf
