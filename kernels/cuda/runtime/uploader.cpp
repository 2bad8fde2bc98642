#include "kernels/cuda/runtime/uploader.h"

#include <algorithm>

namespace lockstep::cuda {
namespace {

constexpr int64_t kBufferBytes = int64_t{4} << 20;

}  // namespace

HostMemory<std::byte> Uploader::borrow_buffer() {
  const std::scoped_lock lock(mutex_);
  if (free_buffers_.empty()) return allocate_host<std::byte>(kBufferBytes);
  HostMemory<std::byte> buffer = std::move(free_buffers_.back());
  free_buffers_.pop_back();
  return buffer;
}

void Uploader::upload(void* target, const void* source, int64_t bytes) {
  check(cudaSetDevice(device_), "open the GPU");
  HostMemory<std::byte> buffer = borrow_buffer();
  for (int64_t done = 0; done < bytes; done += kBufferBytes) {
    const int64_t count = std::min(kBufferBytes, bytes - done);
    std::copy_n(static_cast<const std::byte*>(source) + done, count, buffer.get());
    copy_and_wait(static_cast<std::byte*>(target) + done, buffer.get(), count);
  }
  const std::scoped_lock lock(mutex_);
  free_buffers_.push_back(std::move(buffer));
}

}  // namespace lockstep::cuda
