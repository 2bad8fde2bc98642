#include "engine/inference/runtime/requests/mask_memory.h"

#include "engine/base/range.h"

namespace lockstep {

MaskMemory::MaskMemory(Backend& backend, int vocabulary)
    : backend_(backend), words_(ceil_div(vocabulary, kMaskWordTokens)) {}

MaskMemory::Slot MaskMemory::take() {
  constexpr size_t kSlotsPerBlock = 64;
  const std::lock_guard lock(mutex_);
  if (free_.empty()) {
    const size_t stride = round_up<size_t>(words_, 32);  // A warp's read then lies in one cache line.
    auto* block = static_cast<uint32_t*>(
        backend_.allocate_host(static_cast<int64_t>(kSlotsPerBlock * stride * sizeof(uint32_t))));
    for (size_t slot = 0; slot < kSlotsPerBlock; ++slot) free_.push_back(block + slot * stride);
  }
  uint32_t* words = free_.back();
  free_.pop_back();
  return {words, [this](uint32_t* returned) {
            const std::lock_guard returning(mutex_);
            free_.push_back(returned);
          }};
}

}  // namespace lockstep
