#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/backend/backend.h"

namespace lockstep {

/// Brings the matrices of offloaded layers to the device ahead of their use. The layers take turns in kFetchSlots
/// slots, and a slot is refilled as soon as its layer is done, so a copy is under way while the others compute.
class LayerStream {
 public:
  LayerStream() = default;

  /// `slots` is device memory: `slot_bytes` for each of the first kFetchSlots layers.
  LayerStream(std::byte* slots, int64_t slot_bytes) : slots_(slots), slot_bytes_(slot_bytes) {}

  /// Adds the next layer in the model's order, and returns where the device will find what is at `source`.
  std::byte* add(int layer, std::span<const std::byte> source);

  /// Before the first step: copies a layer into its slot, if it is offloaded.
  void upload(Backend& backend, int layer) const;

  /// Every step calls begin_step(), and then move() before each block, with the layers of the last block and of that.
  void begin_step(Operations& ops) const;
  void move(Operations& ops, std::optional<int> from, std::optional<int> to) const;

 private:
  static int slot_of(size_t turn) { return static_cast<int>(turn % kFetchSlots); }
  std::byte* target_of(size_t turn) const { return slots_ + slot_of(turn) * slot_bytes_; }

  /// Past the last for a layer that is not offloaded.
  size_t turn_of(std::optional<int> layer) const;
  void fetch(Operations& ops, size_t turn) const;

  std::byte* slots_ = nullptr;
  int64_t slot_bytes_ = 0;
  std::vector<int> layers_;
  std::vector<std::span<const std::byte>> sources_;
};

}  // namespace lockstep
