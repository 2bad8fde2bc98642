#pragma once

#include <functional>
#include <map>

#include "engine/backend/backend.h"
#include "engine/model/tensor_table.h"

namespace lockstep {

/// Told of each further amount of weights in place, from any thread. The amounts add up to the table's bytes.
using LoadObserver = std::function<void(int64_t bytes)>;

/// A rank's slices of the weights, in its back end's memory.
class Weights {
 public:
  /// Reads only the rank's slices of `checkpoint`. Without one, makes up weights that are the same on any split.
  Weights(const ModelConfig& config, DType type, const Share& share, const Checkpoint* checkpoint, Backend& backend,
          const LoadObserver& loaded);

  /// None if the model has no such tensor.
  MatrixView operator[](TensorKey key) const;

 private:
  std::map<TensorKey, MatrixView> tensors_;
};

}  // namespace lockstep
