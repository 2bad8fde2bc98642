#pragma once

#include <cstdint>
#include <vector>

#include "engine/inference/backend/operations.h"

namespace lockstep {

/// Brings the matrices of offloaded layers to the device ahead of their use. The layers take turns in kFetchSlots
/// slots, and a slot is refilled as soon as its layer is done, so a copy is under way while the others compute.
class LayerStream {
 public:
  LayerStream() = default;

  /// `slots` is device memory: `layer_bytes` for each of the first kFetchSlots layers.
  LayerStream(std::byte* slots, int64_t layer_bytes) : slots_(slots), layer_bytes_(layer_bytes) {}

  /// Adds the next layer in the model's order, and returns where the device will find what is at `source`.
  std::byte* add(int layer, const std::byte* source);

  /// Every step calls begin_step(), and then the other two around each of its layers, offloaded or not.
  void begin_step(Operations& ops) const;
  void before_layer(Operations& ops, int layer) const;
  void after_layer(Operations& ops, int layer) const;

 private:
  static int slot_of(size_t turn) { return static_cast<int>(turn % kFetchSlots); }
  std::byte* target_of(size_t turn) const { return slots_ + slot_of(turn) * layer_bytes_; }

  /// Past the last for a layer that is not offloaded.
  size_t turn_of(int layer) const;
  void fetch(Operations& ops, size_t turn) const;

  std::byte* slots_ = nullptr;
  int64_t layer_bytes_ = 0;
  std::vector<int> layers_;
  std::vector<const std::byte*> sources_;
};

}  // namespace lockstep
