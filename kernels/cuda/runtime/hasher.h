#pragma once

#include <cstdint>

#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// Backend::hash(), at the speed of the device's memory. Any one changed word changes it.
class Hasher {
 public:
  explicit Hasher(Stream& stream) : stream_(stream) {}

  uint64_t hash(const void* memory, int64_t bytes);

 private:
  static constexpr int kMostBlocks = 1024;

  Stream& stream_;
  HostMemory<uint64_t> sums_ = allocate_host<uint64_t>(kMostBlocks);
};

}  // namespace lockstep::cuda
