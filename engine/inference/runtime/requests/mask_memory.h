#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/inference/backend/backend.h"

namespace lockstep {

/// Room for token masks where the device can read them. Copying a step's masks there between two steps would cost
/// several percent of decoding.
class MaskMemory {
 public:
  /// Any thread may let go of one, as long as the MaskMemory lasts.
  using Slot = std::shared_ptr<uint32_t>;

  MaskMemory(Backend& backend, int vocabulary);

  size_t words() const { return words_; }

  /// Only on the back end's thread.
  Slot take();

 private:
  Backend& backend_;
  size_t words_;  ///< Of each mask.
  std::mutex mutex_;
  std::vector<uint32_t*> free_;
};

}  // namespace lockstep
