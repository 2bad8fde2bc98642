#include "engine/inference/model/layer_stream.h"

#include <algorithm>

namespace lockstep {

std::byte* LayerStream::add(int layer, const std::byte* source) {
  layers_.push_back(layer);
  sources_.push_back(source);
  return target_of(layers_.size() - 1);
}

void LayerStream::begin_step(Operations& ops) const {
  for (size_t turn = 0; turn < kFetchSlots; ++turn) fetch(ops, turn);
}

void LayerStream::before_layer(Operations& ops, int layer) const {
  if (const size_t turn = turn_of(layer); turn < layers_.size()) ops.await_fetch(slot_of(turn));
}

void LayerStream::after_layer(Operations& ops, int layer) const { fetch(ops, turn_of(layer) + kFetchSlots); }

size_t LayerStream::turn_of(int layer) const { return std::ranges::find(layers_, layer) - layers_.begin(); }

void LayerStream::fetch(Operations& ops, size_t turn) const {
  if (turn < layers_.size()) ops.fetch(slot_of(turn), target_of(turn), sources_[turn], layer_bytes_);
}

}  // namespace lockstep
