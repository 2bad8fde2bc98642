#pragma once

#include <cstdint>
#include <vector>

#include "engine/inference/model/layout.h"

namespace lockstep {

/// What some number of layers would take on a rank, before its stage's place is settled. The first stage's layers start
/// the model and the last one's end it, so these are exact. Any other stage counts with the largest such run of layers.
class StageBytes {
 public:
  explicit StageBytes(const ShardLayout& layout);

  int64_t weights(int layers) const { return most(layers, &LayerBytes::weights); }
  int64_t total(int layers) const { return most(layers, &LayerBytes::total); }

  /// What stays on the device even if all are offloaded.
  int64_t never_offloaded(int layers) const { return most(layers, &LayerBytes::never_offloaded); }

 private:
  int64_t most(int layers, int64_t (LayerBytes::*measure)() const) const;

  bool starts_model_;
  bool ends_model_;
  std::vector<LayerBytes> before_;  ///< The sum of all layers before each, and then of all.
};

}  // namespace lockstep
