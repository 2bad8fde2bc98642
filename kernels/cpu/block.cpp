#include "kernels/cpu/block.h"

#include <cstdlib>

#include <sys/mman.h>

#include "engine/base/error.h"
#include "engine/base/units.h"

namespace lockstep::cpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHugePageBytes = size_t{2} << 20;

// Weights are read from end to end at every step, and small pages would end a prefetch every 4 KiB. It is only advice.
void ask_for_huge_pages(void* start, size_t bytes) {
  if (std::align(kHugePageBytes, kHugePageBytes, start, bytes) == nullptr) return;
  ::madvise(start, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace

Block::Block(int64_t bytes) : memory_(std::calloc(bytes + kAlignment, 1)), bytes_(bytes) {
  if (!memory_) throw environment_error("This host has no memory left for another {}.", format_bytes(bytes));
  ask_for_huge_pages(memory_.get(), bytes);
}

std::byte* Block::data() const {
  void* start = memory_.get();
  size_t room = kAlignment;
  return static_cast<std::byte*>(std::align(kAlignment, 0, start, room));
}

void Block::Free::operator()(void* memory) const { std::free(memory); }

}  // namespace lockstep::cpu
