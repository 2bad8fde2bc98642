#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/inference/model/layout.h"
#include "engine/inference/model/weights/layer_stream.h"
#include "engine/inference/model/weights/loader.h"

namespace lockstep {

/// Where a tensor lies for the whole job: on the device or, if it is offloaded, in pinned memory.
struct WeightRegion {
  std::string name;  ///< As it is stored, without the base prefix.
  std::optional<Site> feeds;
  std::span<std::byte> memory;
};

/// A rank's slices of the weights, in its back end's memory.
class Weights {
 public:
  /// Reads only the rank's slices of `checkpoint`. Without one, makes up weights that are the same on any split. What
  /// `loaded` is told adds up to the WeightBytes on the device and on the host. `lender` has what the shard borrows.
  Weights(const ShardLayout& layout, const Checkpoint* checkpoint, Backend& backend, const LoadObserver& loaded,
          const Adapter* adapter = nullptr, const Weights* lender = nullptr);

  /// Empty if that one of ShardLayout::blocks() has no such tensor. An offloaded one is in its slot only while stream()
  /// has it there.
  Weight find(int block, const TensorKey& key) const;

  const LayerStream& stream() const { return stream_; }

  /// Of every tensor that takes memory, in the order of the forward pass within each kind of memory.
  const std::vector<WeightRegion>& regions() const { return regions_; }

 private:
  using Key = std::pair<int, TensorKey>;

  static Key key_of(const LocalTensor& tensor) { return {tensor.block, tensor}; }
  void place(std::span<const LocalTensor> tensors, std::byte* memory);
  void note_regions(std::span<const LocalTensor> tensors, std::byte* memory);

  std::map<Key, Weight> tensors_;
  std::map<std::string, Weight> ends_;  ///< The tensors outside the layers, by stored name.
  std::vector<WeightRegion> regions_;
  LayerStream stream_;
};

}  // namespace lockstep
