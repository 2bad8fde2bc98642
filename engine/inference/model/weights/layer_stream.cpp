#include "engine/inference/model/weights/layer_stream.h"

#include <algorithm>

namespace lockstep {

std::byte* LayerStream::add(int layer, std::span<const std::byte> source) {
  layers_.push_back(layer);
  sources_.push_back(source);
  return target_of(layers_.size() - 1);
}

void LayerStream::upload(Backend& backend, int layer) const {
  const size_t turn = turn_of(layer);
  if (turn < layers_.size()) backend.upload(target_of(turn), sources_[turn].data(), std::ssize(sources_[turn]));
}

void LayerStream::begin_step(Operations& ops) const {
  for (size_t turn = 0; turn < kFetchSlots; ++turn) fetch(ops, turn);
}

void LayerStream::move(Operations& ops, std::optional<int> from, std::optional<int> to) const {
  if (from == to) return;
  fetch(ops, turn_of(from) + kFetchSlots);
  if (const size_t turn = turn_of(to); turn < layers_.size()) ops.await_fetch(slot_of(turn));
}

size_t LayerStream::turn_of(std::optional<int> layer) const {
  return layer ? std::ranges::find(layers_, *layer) - layers_.begin() : layers_.size();
}

void LayerStream::fetch(Operations& ops, size_t turn) const {
  if (turn >= layers_.size()) return;
  ops.fetch(slot_of(turn), target_of(turn), sources_[turn].data(), std::ssize(sources_[turn]));
}

}  // namespace lockstep
