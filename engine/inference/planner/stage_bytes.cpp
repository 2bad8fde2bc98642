#include "engine/inference/planner/stage_bytes.h"

#include <algorithm>

namespace lockstep {

StageBytes::StageBytes(const ShardLayout& layout)
    : starts_model_(layout.starts_model()),
      ends_model_(layout.ends_model()),
      before_(layout.config().layers.size() + 1) {
  for (int layer = 0; layer < layout.config().layers.size(); ++layer) {
    const LayerBytes& own = layout.layer_bytes(layer);
    const LayerBytes& sum = before_[layer];
    before_[layer + 1] = {sum.matrices + own.matrices, sum.vectors + own.vectors, sum.cache + own.cache};
  }
}

int64_t StageBytes::most(int layers, int64_t (LayerBytes::*measure)() const) const {
  const auto starting_at = [&](int first) {
    return (before_[first + layers].*measure)() - (before_[first].*measure)();
  };
  const int latest = static_cast<int>(before_.size()) - 1 - layers;
  if (starts_model_ || ends_model_) return starting_at(starts_model_ ? 0 : latest);
  int64_t bytes = 0;
  for (int first = 0; first <= latest; ++first) bytes = std::max(bytes, starting_at(first));
  return bytes;
}

}  // namespace lockstep
