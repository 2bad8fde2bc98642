#pragma once

#include <map>
#include <span>

#include "engine/inference/model/layer_stream.h"
#include "engine/inference/model/loader.h"

namespace lockstep {

/// A rank's slices of the weights, in its back end's memory.
class Weights {
 public:
  /// Reads only the rank's slices of `checkpoint`. Without one, makes up weights that are the same on any split. What
  /// `loaded` is told adds up to the WeightBytes on the device and on the host.
  Weights(const ModelConfig& config, DType type, const Shard& shard, const Checkpoint* checkpoint, Backend& backend,
          const LoadObserver& loaded);

  /// None if the model has no such tensor. An offloaded one is in its slot only while stream() has it there; before
  /// the first step the slot holds the same tensor of some layer.
  MatrixView operator[](TensorKey key) const;

  /// Without the activation. Module::Up comes with its gate.
  Linear linear(Module module, int layer = 0) const;

  const LayerStream& stream() const { return stream_; }

 private:
  void place(std::span<const LocalTensor> tensors, std::byte* memory);

  std::map<TensorKey, MatrixView> tensors_;
  std::map<TensorKey, MatrixView> scales_;
  LayerStream stream_;
};

}  // namespace lockstep
