#pragma once

#include <mutex>
#include <vector>

#include "kernels/cuda/runtime/resources.h"

namespace lockstep::cuda {

/// Backend::upload. Each thread copies through a pinned buffer of its own, since the driver's are
/// shared.
class Uploader {
 public:
  explicit Uploader(int device) : device_(device) {}

  void upload(void* target, const void* source, int64_t bytes);

 private:
  HostMemory<std::byte> borrow_buffer();

  int device_;
  std::mutex mutex_;
  std::vector<HostMemory<std::byte>> free_buffers_;
};

}  // namespace lockstep::cuda
