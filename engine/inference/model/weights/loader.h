#pragma once

#include <functional>
#include <span>

#include "engine/inference/backend/backend.h"
#include "engine/inference/model/config.h"

namespace lockstep {

class Adapter;
class Checkpoint;

/// Told of each further amount of weights in place, from any thread.
using LoadObserver = std::function<void(int64_t bytes)>;

/// Fills a back end's memory with tensors: in strips of rows, on several threads, and each in its format.
struct Loader {
  const ModelConfig& config;
  const Checkpoint* checkpoint;  ///< Without one, weights are made up, the same on any split.
  const Adapter* adapter;        ///< Needed if the config has adapted modules.
  Backend& backend;
  const LoadObserver& loaded;

  /// Puts `tensors` one after the other from `memory`. The amounts reported add up to their bytes.
  void load(std::span<const LocalTensor> tensors, std::byte* memory) const;
};

}  // namespace lockstep
