#pragma once

#include <vector>

#include "engine/inference/model/config.h"

namespace lockstep::test {

inline const AttentionSpec& attention_of(const ModelConfig& config, int layer = 0) {
  return std::get<AttentionSpec>(config.layers[layer].front().kind);
}

inline const MlpSpec& mlp_of(const ModelConfig& config) { return std::get<MlpSpec>(config.layers[0].back().kind); }

inline std::vector<int> windows_of(const ModelConfig& config) {
  std::vector<int> windows(config.layers.size());
  for (int layer = 0; layer < config.layers.size(); ++layer) windows[layer] = attention_of(config, layer).window;
  return windows;
}

}  // namespace lockstep::test
